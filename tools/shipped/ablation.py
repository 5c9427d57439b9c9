"""What each piece of evidence is worth on the pages, with the weights fitted again and cross-validated by query.

Run as `python -m bagrank.tools.shipped.ablation PAGES.json LISTS.json`.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Annotated

import numpy as np
import typer

from ...service.scoring.combiner import weighed
from ...service.scoring.evidence import SMIL, gather
from ..cli.common import print_table
from .fitting import Case, fit_order
from .labelled import Labelled, Vectors, by_suite, held_out, precisions, read_labelled

GROUPS = {
    "regions": ("best_region", "mean_region"),
    "text bank": ("near_phrases", "all_phrases"),
    "photo prior": ("photo", "wording"),
    "sMIL": ("smil",),
    "refinement": (),
}
RESAMPLES = 2000

Precisions = dict[Labelled, float]


def measure(lists: Sequence[Labelled], groups: Sequence[str]) -> Precisions:
    names = ["whole", *(name for group in groups for name in GROUPS[group])]
    pieces = {one: one.evidence.pieces for one in lists}
    if "sMIL" in groups and "refinement" not in groups:
        pieces = {one: gather(one.query, one.regions(), one.small, replace(SMIL, rounds=0)).pieces for one in lists}
    cases = {one: Case(pieces[one], one.relevant, one.suite) for one in lists}
    orders = held_out(lists, lambda part: fit_order([cases[one] for one in part], names))
    return precisions({one: weighed(order, pieces[one]) for one, order in orders if one.is_page})


def difference(new: Precisions, old: Precisions) -> str:
    """In mean AP, with a 95% interval from resampling each suite's queries."""
    random = np.random.default_rng(0)
    suites = [np.array([new[one] - old[one] for one in new if one.suite == suite]) for suite in by_suite(new)]
    means = np.mean([random.choice(suite, (RESAMPLES, len(suite))).mean(axis=1) for suite in suites], axis=0)
    low, high = np.quantile(means, [0.025, 0.975])
    return f"{fmean(suite.mean() for suite in suites):+.4f} ({low:+.4f} to {high:+.4f})"


def main(
    files: Annotated[list[Path], typer.Argument(help="Labelled result pages, then any other lists to fit on.")],
) -> None:
    vectors = Vectors()
    lists, names = read_labelled(files, vectors), list(GROUPS)
    pages = [one for one in lists if one.is_page]
    zero_shot = precisions({one: vectors.of(vectors.encoders.stock, one.files) @ one.query.vector for one in pages})
    steps = {"Zero-shot SigLIP 2": zero_shot, "in 8 bits": measure(lists, [])}
    steps |= {f"+ {name}": measure(lists, names[: count + 1]) for count, name in enumerate(names)}
    results = list(steps.values())
    compared = [(name, new, old) for (name, new), old in zip(steps.items(), [None, *results], strict=False)]
    compared.append(("All, beside zero-shot", results[-1], zero_shot))
    for name in names:
        compared.append((f"All but {name}", measure(lists, [kept for kept in names if kept != name]), results[-1]))
    rows = [
        (name, *(f"{mean:.3f}" for mean in means), f"{fmean(means):.4f}", difference(new, old) if old else "")
        for name, new, old in compared
        for means in [by_suite(new).values()]
    ]
    print_table(("Evidence", *by_suite(zero_shot), "Mean AP", "Change"), rows, "Cross-validated by query")


if __name__ == "__main__":
    typer.run(main)
