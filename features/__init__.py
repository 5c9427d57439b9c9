"""Bytes to image, and image or text to vector."""

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif"),
)
"""For finding files by name. Reading one goes by its content."""

UNSUPPORTED_SUFFIXES = (
    *(".jxl", ".jxr", ".jp2", ".j2k", ".jpx", ".svg", ".svgz", ".eps", ".psd", ".xcf", ".ico", ".icns", ".exr", ".hdr"),
    *(".tga", ".pcx", ".dds", ".qoi", ".pbm", ".pgm", ".ppm", ".pnm", ".dcm", ".wmf", ".emf"),
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".raw"),
)
"""Pictures that can't be decoded. They are taken in all the same, so that each is counted and named."""
