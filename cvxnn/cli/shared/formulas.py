"""What users type in options: `COL=VALUE`, `COL=LOW:HIGH`, and limits such as `water <= 0.5*cement`."""

import math
import re
from collections.abc import Sequence

from cvxnn._core.arrays import find_name
from cvxnn._core.errors import InputError

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_RELATIONS = {"<=": "<=", "<": "<=", "≤": "<=", ">=": ">=", ">": ">=", "≥": ">=", "==": "=", "=": "="}
_END = r"\s*(?=[-+−<>=≤≥]|$)"


def number(text: str, where: str) -> float:
    """A finite number."""
    try:
        value = float(text.replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"{where}: {text!r} is not a finite number. Write it like 1234.5, with no comma or unit."
        )
    return value


def assignments(texts: Sequence[str], option: str, names: Sequence[str]) -> dict[str, str]:
    """Each `COL=TEXT` under the column's own name. Names may hold `=` and `:` themselves."""
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.rpartition("=")
        if not equals:
            raise InputError(f"{option} {text}: write the column's name, then =, then the value.")
        name = names[find_name(name, names, f"column for {option} called")]
        if name in found:
            raise InputError(f"{option} gives {name!r} twice. Keep one.")
        found[name] = value
    return found


def numbers(texts: Sequence[str], option: str, names: Sequence[str]) -> dict[str, float]:
    """Each `COL=NUMBER`."""
    return {
        name: number(text, f"{option} {name}") for name, text in assignments(texts, option, names).items()
    }


def interval(text: str, where: str) -> tuple[float | None, float | None]:
    """`LOW:HIGH`, where either may be left out or infinite."""
    if text.count(":") != 1:
        raise InputError(f"{where}: write the range as LOW:HIGH; got {text!r}.")
    ends = [end.strip().replace("−", "-") for end in text.split(":")]
    infinite = [re.fullmatch(r"[-+]?inf(inity)?", end, re.IGNORECASE) for end in ends]
    low, high = (
        float(end) if endless else number(end, where) if end else None
        for end, endless in zip(ends, infinite, strict=True)
    )
    return low, high


def formula(text: str, option: str, names: Sequence[str]) -> tuple[dict[str, float], str, float]:
    """Sums of `NUMBER*COL` and numbers, as (weights, relation, right-hand side).

    The relation is "<=", ">=", "=", or empty where the text has none.
    """
    spellings = {r"\s+".join(map(re.escape, name.split())) for name in names}
    known = "|".join(sorted(spellings, key=len, reverse=True))
    term = re.compile(
        rf"\s*([-+−]?)\s*(?:({_NUMBER}){_END}|(?:({_NUMBER})\s*\*?\s*)?({known}){_END})", re.IGNORECASE
    )
    rest, relation, side = text, "", 0.0
    weights: dict[str, float] = {}
    while True:
        match = term.match(rest)
        if match is None:
            word = re.sub(rf"^\s*[+-]?\s*({_NUMBER}\s*\*)?", "", re.split("[<>=≤≥]", rest)[0]).strip()
            if word and not re.search(r"^\d|\d,\d|\*", word):
                find_name(re.split(r"\s[+-]\s", word)[0], names, f"column for {option} called")
            raise InputError(
                f'{option} {text}: cannot read {rest!r}. Write it like "water - 0.5*cement <= 10".'
            )
        sign = (-1 if match[1] in ("-", "−") else 1) * (-1 if relation else 1)
        if match[2]:
            side -= sign * float(match[2])
        else:
            name = names[find_name(match[4], names)]
            weights[name] = weights.get(name, 0.0) + sign * float(match[3] or 1)
        rest = rest[match.end() :]
        symbol = "" if relation else next((symbol for symbol in _RELATIONS if rest.startswith(symbol)), "")
        if symbol:
            relation, rest = _RELATIONS[symbol], rest[len(symbol) :]
        elif not rest:
            if not weights:
                raise InputError(f"{option} {text}: no column is named. Write a column called 2 as 1*2.")
            return weights, relation, side
