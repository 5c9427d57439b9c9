"""Readers of URL and keyword lists."""
