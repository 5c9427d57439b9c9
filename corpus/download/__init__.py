"""Fetching images: guarded, bounded and polite."""
