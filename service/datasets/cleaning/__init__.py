"""The stages of `clean`: classes, measurements, membership, related pictures and splits."""
