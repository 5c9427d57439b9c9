"""Pictures that differ in little, and copies as the web makes them. All of it is drawn from a seed."""

import io
from collections.abc import Callable, Sequence
from random import Random

from PIL import Image, ImageDraw, ImageFont

Twins = tuple[Image.Image, Image.Image]
"""Two different pictures that are alike but for one detail."""

_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BOX)


def text_pages(random: Random) -> Twins:
    """Full pages of text, which differ in one word."""
    size = random.randint(12, 18)
    lines = [[_word(random) for _ in range(210 // size)] for _ in range(620 // size)]
    page = Image.new("RGB", (850, 1100), "white")
    for number, words in enumerate(lines[:-1]):
        _write(page, (70, 80 + 1.5 * size * number), " ".join(words), size)
    start = " ".join(lines[-1][: random.randint(1, 6)])
    return _twins(page, (70, 80 + 1.5 * size * (len(lines) - 1)), [f"{start} {_word(random, 4)}" for _ in "ab"], size)


def charts(random: Random) -> Twins:
    """Bar charts whose titles differ in one digit of a year."""
    chart = Image.new("RGB", (640, 480), "white")
    draw, colour = ImageDraw.Draw(chart), _colour(random)
    draw.rectangle((60, 50, 600, 430), outline="black")
    for bar in range(8):
        draw.rectangle((80 + 64 * bar, random.randint(80, 400), 124 + 64 * bar, 429), fill=colour)
        _write(chart, (80 + 64 * bar, 436), _word(random), 11)
    title = _word(random).title()
    return _twins(chart, (260, 20), [f"{title} in 202{digit}" for digit in random.sample(range(10), 2)], 16)


def icons(random: Random) -> Twins:
    """White or coloured outlines on transparency, round different letters."""
    side, colour = random.choice((48, 64, 128, 256)), random.choice(("white", "black", _colour(random)))
    icon = Image.new("RGBA", (side, side), 0)
    frame = (side * 0.08, side * 0.08, side * 0.92, side * 0.92)
    ImageDraw.Draw(icon).rounded_rectangle(frame, side * random.uniform(0, 0.4), outline=colour, width=side // 14)
    return _twins(icon, (side * 0.35, side * 0.2), random.sample("ABCDEFGHKMNPRSTUXZ", 2), side // 2, colour)


def labelled(photo: Image.Image, random: Random) -> Twins:
    """One photo with two labels."""
    photo, size = photo.copy(), max(12, min(photo.size) // 16)
    left, top = photo.width * random.uniform(0.2, 0.5), photo.height * random.uniform(0.2, 0.8)
    ImageDraw.Draw(photo).rectangle((left - 3, top - 1, left + 3.4 * size, top + 1.3 * size), fill="white")
    return _twins(photo, (left, top), [f"{amount} ml" for amount in random.sample(range(100, 1000, 50), 2)], size)


def saved(image: Image.Image, kind: str = "PNG", quality: int = 85) -> bytes:
    if image.mode == "RGBA" and kind == "JPEG":
        kind = "WEBP"
    file = io.BytesIO()
    image.save(file, kind, quality=quality, compress_level=1, method=2)
    return file.getvalue()


def resized(image: Image.Image, scale: float, random: Random) -> Image.Image:
    return image.resize((round(image.width * scale), round(image.height * scale)), random.choice(_FILTERS))


def _smaller(image: Image.Image, random: Random) -> Image.Image:
    """Down to a fifth, or to 32 pixels."""
    return resized(image, random.uniform(max(0.2, 32 / min(image.size)), 0.95), random)


def _lossy(image: Image.Image, random: Random) -> bytes:
    return saved(image, random.choice(("JPEG", "JPEG", "WEBP")), random.randint(40, 95))


COPIES: dict[str, Callable[[Image.Image, Random], bytes]] = {
    "Resized": lambda image, random: saved(_smaller(image, random)),
    "Recompressed": _lossy,
    "Both": lambda image, random: _lossy(_smaller(image, random), random),
}


def _twins(
    image: Image.Image, place: tuple[float, float], texts: Sequence[str], size: int, colour: str = "black"
) -> Twins:
    first, second = (_write(image.copy(), place, text, size, colour) for text in texts)
    return first, second


def _write(image: Image.Image, place: tuple[float, float], text: str, size: int, colour: str = "black") -> Image.Image:
    ImageDraw.Draw(image).text(place, text, fill=colour, font=ImageFont.load_default(size))
    return image


def _word(random: Random, length: int = 0) -> str:
    return "".join(random.choices("aaeeiioubcdfghklmnprsttw", k=length or random.randint(2, 8)))


def _colour(random: Random) -> str:
    return "#" + "".join(f"{random.randint(0, 220):02x}" for _ in range(3))
