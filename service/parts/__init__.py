"""The part detectors' use cases and inputs."""
