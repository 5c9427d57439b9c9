import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from bagrank.features.decode import FORMATS, MAX_BYTES, UnreadableImageError, decode, inspect
from tests.photos import photo, saved

CAT = photo("chelsea.png").resize((90, 60))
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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(kind, orientation):
    turned = CAT.copy()
    exif = turned.getexif()
    exif[0x0112] = orientation
    upright, data = ImageOps.exif_transpose(turned), saved(CAT, kind, exif=exif)
    assert inspect(data)[1:] == upright.size
    assert difference(decode(data), upright) < 5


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
