"""A short list of three kinds of photo."""

from tests.service.serving import cat, crop

CATS = [cat(seed) for seed in range(100, 104)]
CUPS = [crop("coffee.png", seed) for seed in range(100, 104)]
ROCKETS = [crop("rocket.jpg", seed) for seed in range(100, 104)]
MIXED = [*CUPS, *ROCKETS, *CATS]


def accepted(ranking):
    return {result.index for result in ranking.results if result.score >= 0.5}
