"""Measuring rankings and category models on labelled data."""
