"""Images to vectors: downloading, the cache, and the threads that encode."""
