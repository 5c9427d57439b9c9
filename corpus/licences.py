"""Short codes for licences, however an engine or a list spells them."""

import re
from collections.abc import Iterable

_SPELLINGS = {
    r"^.*creativecommons\.org/publicdomain/zero": "cc0",
    r"^.*creativecommons\.org/(publicdomain|licenses/publicdomain)": "pd",
    r"^.*creativecommons\.org/licenses|creative commons": "cc",
    r"attribution": "by",
    r"non\W?commercial": " nc",
    r"no\W?deriv\w*": " nd",
    r"share\W?alike": " sa",
}


def licence_code(licence: str) -> str:
    """`CC BY-SA 4.0` as `by-sa`. Public domain is `pd`, and no licence at all `unknown`."""
    text = licence.casefold()
    for spelling, code in _SPELLINGS.items():
        text = re.sub(spelling, code, text)
    words = re.findall(r"[a-z]+0?", text)
    if words[:2] == ["public", "domain"] or words[:1] in (["pd"], ["pdm"]):
        return "pd"
    if words[:1] == ["cc0"] or words[:2] == ["cc", "zero"]:
        return "cc0"
    if "by" in words[:2] and words[0] in ("cc", "by"):
        return "-".join(word for word in ("by", "nc", "nd", "sa") if word in words)
    return "-".join(words) or "unknown"


def licence_codes(wanted: Iterable[str]) -> set[str]:
    """What a `--licence` option names; each may list several, with commas."""
    return {licence_code(part) for text in wanted for part in text.split(",") if part.strip()}
