"""Part detectors that train themselves."""
