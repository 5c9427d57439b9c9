import io
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw, ImageOps

from bagrank.features.decode import FORMATS, MAX_BYTES, UnreadableImageError, decode, exact_box, inspect
from tests.photos import PROPHOTO_RED, photo, prophoto, saved

CAT = photo("chelsea.png").resize((90, 60))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
FILES = {kind: saved(CAT, kind) for kind in FORMATS}


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def reason(data):
    with pytest.raises(UnreadableImageError) as caught:
        decode(data)
    return caught.value.reason


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_picture(kind):
    assert inspect(FILES[kind]) == (kind, 90, 60)
    assert difference(decode(FILES[kind]), CAT) < 5


@pytest.mark.parametrize(
    "data",
    [
        saved(CAT, progressive=True),
        saved(CAT.convert("CMYK")),
        saved(CAT.quantize(), "PNG"),
        saved(CAT.convert("CMYK"), "TIFF"),
    ],
    ids=["progressive", "cmyk", "palette", "cmyk tiff"],
)
def test_other_layouts_keep_their_colours(data):
    assert difference(decode(data), CAT) < 5


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    grey = np.asarray(CAT.convert("L"))
    assert difference(decode(saved(Image.fromarray(grey.astype(np.uint16) * 257), kind)).convert("L"), grey) == 0


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "GIF")])
def test_transparency_becomes_white(mode, kind):
    assert decode(saved(Image.new(mode, (8, 8), 0), kind)).getpixel((4, 4)) == (255, 255, 255)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    turned = CAT.copy()
    exif = turned.getexif()
    exif[0x0112] = orientation
    upright, data = ImageOps.exif_transpose(turned), saved(CAT, kind, exif=exif.tobytes())
    assert inspect(data)[1:] == upright.size
    assert difference(decode(data), upright) < 5


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_reduced_jpeg_says_which_part_the_picture_covers(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(CAT.resize((321, 209)), exif=exif)
    small = decode(data, 20)
    assert difference(small.resize((12, 12), box=exact_box(small)), decode(data).resize((12, 12))) < 1


def test_a_large_jpeg_is_decoded_no_larger_than_needed():
    assert decode(saved(CAT.resize((1800, 1200))), min_side=140).size == (225, 150)


def test_each_kind_of_bad_file_has_its_own_reason():
    assert reason(b"") == "empty"
    assert reason(b"\n<!DOCTYPE HTML><html>404</html>") == "html"
    assert reason(b"%PDF-1.7") == "not_an_image"
    assert reason(FILES["JPEG"] + bytes(MAX_BYTES)) == "too_many_bytes"
    assert reason(saved(Image.new("1", (12_000, 12_000)), "PNG")) == "too_many_pixels"
    assert reason(saved(Image.new("1", (20_000, 20_000)), "PNG")) == "too_many_pixels"
    assert {reason(data[: len(data) // 2]) for data in FILES.values()} == {"truncated"}


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_file_gives_a_picture_or_a_reason(kind, changes):
    data = bytearray(FILES[kind])
    for place, value in changes:
        data[place] = value
    try:
        assert decode(bytes(data), 64).mode == "RGB"
    except UnreadableImageError as error:
        assert error.reason in ("truncated", "not_an_image", "too_many_pixels")


def icon(shape, colour="white", mode="RGBA"):
    image = Image.new("RGBA", (64, 64), 0)
    getattr(ImageDraw.Draw(image), shape)((12, 12, 52, 52), fill=colour)
    return image.convert(mode)


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "GIF")])
def test_a_picture_drawn_in_white_goes_on_grey(mode, kind):
    image = decode(saved(icon("ellipse", mode=mode), kind))
    assert image.getpixel((0, 0)) == (128, 128, 128) and min(image.getpixel((32, 32))) > 250


def test_a_white_thing_with_a_dark_outline_stays_on_white():
    image = icon("rectangle")
    ImageDraw.Draw(image).rectangle((12, 12, 52, 52), outline="black", width=2)
    assert decode(saved(image, "PNG")).getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize(
    ("top", "kind", "offset"),
    [(1023, "u2", 0), (4095, "u2", 0), (16383, "u2", 0), (4095, ">u2", 0), (1, "f4", 0), (3000, "i4", -1000)],
)
def test_deep_samples_fill_the_range(top, kind, offset):
    grey = np.asarray(ImageOps.autocontrast(CAT.convert("L")))
    samples = (grey / 255 * top + offset).astype(kind)
    assert difference(decode(saved(Image.fromarray(samples), "TIFF")).convert("L"), grey) < 0.6


@pytest.mark.parametrize("top", [4095, 65535])
def test_deep_colour_fills_the_range(top):
    data = cv2.imencode(".tiff", (np.asarray(CAT)[..., ::-1] / 255 * top).astype(np.uint16))[1].tobytes()
    assert difference(decode(data), CAT) < 0.6


def test_a_dark_sixteen_bit_png_stays_dark():
    grey = np.asarray(CAT.convert("L")) // 4
    assert difference(decode(saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG")).convert("L"), grey) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_colour_profile_is_applied_once(kind):
    image = decode(saved(Image.new("RGB", (32, 32), PROPHOTO_RED), kind, icc_profile=prophoto()))
    assert difference(image.getpixel((9, 9)), (220, 31, 39)) < 4
    assert difference(decode(saved(image, "PNG")), image) == 0


@pytest.mark.parametrize("profile", [SRGB, SRGB[:200], b"junk"], ids=["sRGB", "cut short", "junk"])
def test_an_ordinary_or_damaged_profile_changes_nothing(profile):
    assert difference(decode(saved(CAT, icc_profile=profile)), Image.open(io.BytesIO(FILES["JPEG"]))) == 0


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}], ids=str)
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_pixels(options):
    data = saved(CAT, **options)
    assert [difference(decode(data[:-cut]), decode(data)) for cut in (1, 2)] == [0, 0]
    assert decode(data[:-2], 20).size == decode(data, 20).size
    first, second = (match.start() for match in list(re.finditer(b"\xff[\xda\xd3]", data + b"\xff\xda"))[-2:])
    for end in [*range(first + 20, len(data) - 20, 7), *([second] if "restart_marker_blocks" in options else [])]:
        assert end >= len(data) or reason(data[:end]) == "truncated"


def test_a_preview_is_never_taken_for_the_picture():
    preview, picture = photo("coffee.png").resize((30, 20)), CAT.copy()
    picture.encoderinfo = {"tiffinfo": {}}
    assert difference(decode(saved(preview, "TIFF", tiffinfo={254: 1}, append_images=[picture])), CAT) == 0
    assert reason(saved(preview, "TIFF", tiffinfo={254: 1})) == "unsupported_camera_raw"
    assert reason(saved(preview, "TIFF", tiffinfo={50706: b"\1\4\0\0"})) == "unsupported_camera_raw"
    assert decode(saved(CAT.resize((300, 200)), "HEIF", thumbnails=[96]), 32).size == (300, 200)
    assert difference(decode(saved(preview, "HEIF", save_all=True, append_images=[CAT], primary_index=1)), CAT) < 5


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"\xff\x0a\xfa\x7f" + bytes(40), "jpeg_xl"),
        (b"\0\0\0\x0cJXL \r\n\x87\n" + bytes(40), "jpeg_xl"),
        (b'<?xml version="1.0"?>\n<svg><script/></svg>', "svg"),
        (b"FUJIFILMCCD-RAW " + FILES["JPEG"], "camera_raw"),
        (b"\0\0\0\x18ftypcrx " + bytes(40), "camera_raw"),
        *((saved(CAT, kind), name) for kind, name in [("JPEG2000", "jpeg_2000"), ("ICO", "ico"), ("PPM", "netpbm")]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_cannot_be_read_is_named(data, name):
    assert reason(data) == f"unsupported_{name}"


@pytest.mark.parametrize("size", [(70_000_000, 1), (1, 70_000)])
def test_a_thread_of_pixels_is_refused(size):
    assert reason(saved(Image.new("1", size), "PNG")) == "too_many_pixels"


def test_a_huge_picture_is_reduced_for_a_caller_that_needs_less():
    data = saved(Image.new("1", (5000, 4000)), "PNG")
    assert [decode(data, side).size for side in (224, 2000, None)] == [(1667, 1334), (2500, 2000), (5000, 4000)]


def blank_webp(side):
    """Lossless and of one colour, so that only its header depends on its size."""
    data = bytearray(saved(Image.new("RGB", (8, 8), "red"), "WEBP", lossless=True))
    data[21:25] = ((side - 1) | (side - 1) << 14).to_bytes(4, "little")
    return bytes(data)


def test_a_format_that_takes_more_memory_has_a_lower_limit():
    assert inspect(blank_webp(8000)).width == 8000
    assert reason(blank_webp(10_900)) == "too_many_pixels"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_threads_together_stay_within_the_budget():
    """With a quarter of the real budget, which one of these images nearly fills."""
    program = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from bagrank.features import budget, decode
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
decode._memory = budget.Budget(300_000_000, 0)
data, before = sys.stdin.buffer.read(), peak()
sizes = list(ThreadPoolExecutor(6).map(lambda _: decode.decode(data, 224).size, range(6)))
print(peak() - before)
"""
    done = subprocess.run([sys.executable, "-c", program], input=blank_webp(4200), capture_output=True, check=True)
    assert 100_000_000 < int(done.stdout) < 450_000_000
