"""Rerank web image search results with multiple-instance learning."""
