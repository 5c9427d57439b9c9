"""How long jobs tell their callers how far they are."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the stage's name, the steps done and the steps in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The progress callback for callers that don't watch."""


displays: list[Progress] = []
"""The progress displays that hold the terminal. A model's download, which any call may set off, reports to the last."""
