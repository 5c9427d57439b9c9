"""Ingesting and training on Ray."""
