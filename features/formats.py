"""What a file is, by its first bytes, for files that don't open."""

import re

CAMERA_RAW = "camera raw"

_UNSUPPORTED = {
    CAMERA_RAW: rb"II\*\0....CR|....ftypcrx |FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|II....HEAPCCDR",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG XR": rb"II\xbc\x01",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "SVG": rb"(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg\b",
    "EPS": rb"%!PS|\xc5\xd0\xd3\xc6",
    "PSD": rb"8BPS",
    "XCF": rb"gimp xcf",
    "ICO": rb"\0\0\x01\0[^\0]\0",
    "ICNS": rb"icns\0",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "DDS": rb"DDS \x7c\0",
    "QOI": rb"qoif\0",
    "Netpbm": rb"P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
    "DICOM": rb".{128}DICM",
}
_SUPPORTED = rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II[*+]\0|MM\0[*+]|....ftyp(avi|hei|hev|mif1|msf1)"
_MARKUP = re.compile(rb"<(!doctype\s+html|html|head|body|script)\b", re.IGNORECASE)
_START = 1024


def unsupported_format(data: bytes) -> str | None:
    """The name of a picture format that is known and can't be decoded."""
    start = data[:_START]
    return next((name for name, magic in _UNSUPPORTED.items() if re.match(magic, start, re.DOTALL)), None)


def is_supported_format(data: bytes) -> bool:
    return re.match(_SUPPORTED, data, re.DOTALL) is not None


def is_html(data: bytes) -> bool:
    return _MARKUP.search(data, 0, _START) is not None
