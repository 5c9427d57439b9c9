"""Choose which images the first pass leaves to the full-size tower: the fewest that keep the ranking's quality."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...features.recipes import BASE, COARSE
from ...mil.metrics import average_precision
from ...service.scoring.cascade import SAMPLE, Doubt, Regions
from ...service.scoring.combiner import Combiner
from ...service.scoring.evidence import gather
from .labelled import Labelled, by_suite

CHOICES = [Doubt(*values) for values in product((4.0, 5.0, 6.0, 7.0), (3.0, 4.0), (3.0, 5.0, 7.0, 9.0))]
MOST_LOSS = 0.004
"""Of mean AP, on the pages and on the other lists, beside seeing every image at full size."""
COARSE_COST = (COARSE.side / BASE.side) ** 2


class Scored(NamedTuple):
    """`cost` is the image towers' work, where every image at full size is 1."""

    log_odds: np.ndarray
    cost: float


@dataclass(frozen=True)
class Trials:
    """Lists scored as a rerank call scores them."""

    _settled: dict[tuple[Labelled, float, float], Scored] = field(default_factory=dict)

    def score(self, one: Labelled, combiner: Combiner) -> Scored:
        """A list must always come with the same weights."""
        doubt = combiner.doubt
        if doubt.covers_list(one.query, one.sample):
            return Scored(combiner.log_odds(one.evidence), 1 + COARSE_COST * SAMPLE / len(one.files))
        if (key := (one, doubt.reach, doubt.sure)) not in self._settled:
            regions = Regions.of(one.vectors.of(one.vectors.encoders.coarse, one.files), are_exact=False)
            log_odds = regions.settle(
                lambda: combiner.log_odds(gather(one.query, regions.vectors, one.small)),
                lambda rows: one.part(rows).regions(),
                doubt.covers,
            )
            self._settled[key] = Scored(log_odds, COARSE_COST + float(regions.is_exact.mean()))
        return self._settled[key]

    def cheapest(self, lists: Sequence[Labelled], combiners: Mapping[Labelled, Combiner]) -> Doubt:
        """Of the choices that lose little enough, or else the one that loses least."""
        lists = [one for one in lists if one.relevant.any()]
        best = {one: average_precision(one.relevant, combiners[one].log_odds(one.evidence)) for one in lists}

        def price(doubt: Doubt) -> tuple[float, float]:
            scored = {one: self.score(one, replace(combiners[one], doubt=doubt)) for one in lists}
            lost = {one: best[one] - average_precision(one.relevant, scored[one].log_odds) for one in lists}
            groups = ({one: lost[one] for one in lists if one.is_page == is_page} for is_page in (True, False))
            loss = max(fmean(by_suite(group).values()) for group in groups if group)
            return max(loss, MOST_LOSS), fmean(one.cost for one in scored.values())

        return min(CHOICES, key=price)
