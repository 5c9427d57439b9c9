"""Translation, search engines, downloading and the store."""
