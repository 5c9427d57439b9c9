"""Settings of crawling and importing."""

MAX_SIDE = 1024
