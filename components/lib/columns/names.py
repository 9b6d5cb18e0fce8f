"""Comparing and checking the names of columns."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError, SpecError, suggestion
from shapeline.components.lib.core.wording import listed


def nfc(text: str) -> str:
    """Give the one form that stands for all of Unicode's ways to write a text."""
    return unicodedata.normalize("NFC", text)


def fold(name: str) -> str:
    """Normalize a name, so that letter case and spacing do not matter."""
    return nfc(" ".join(name.split())).casefold()


def match_names(wanted: Iterable[str], columns: Iterable[str]) -> dict[str, str]:
    """Map each wanted name to a column: by exact match, or else ignoring letter case and spacing."""
    wanted, columns = list(wanted), dict.fromkeys(columns)
    pairs = {name: name for name in wanted if name in columns}
    if len(pairs) == len(wanted):
        return pairs
    spare = {fold(column): column for column in columns if column not in pairs}
    return pairs | {name: spare.pop(fold(name)) for name in wanted if name not in pairs and fold(name) in spare}


def require_columns(key: str, names: Iterable[str | None], known: Sequence[str]) -> None:
    for name in names:
        if name is not None and name not in known:
            raise SpecError(f"`{key}` names {name!r}, which is not a column of the data.", fix=suggestion(name, known))


def check_names(names: list[str], where: object) -> list[str]:
    limits.check_columns(len(names), where)
    for name, count in Counter(names).items():
        if count > 1:
            places = " and ".join(str(number) for number, other in enumerate(names, 1) if other == name)
            raise DataError(
                f"{where} has {count} columns named {name!r}.",
                expected="a different name for each column",
                found=f"that name on columns {places}",
                fix="rename or remove all but one",
            )
    return names


def distinct_names(names: Sequence[str], where: object) -> tuple[list[str], list[str]]:
    """Number duplicate names as `pandas.read_csv` does, so that its frames match the file. Also give a note."""
    limits.check_columns(len(names), where)
    taken, repeats = set(names), Counter[str]()
    if len(taken) == len(names):
        return list(names), []
    distinct = []
    for name in names:
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        distinct.append(f"{name}.{repeats[name]}" if repeats[name] else name)
        taken.add(distinct[-1])
        repeats[name] += 1
    renamed = [new for old, new in zip(names, distinct, strict=True) if new != old]
    return distinct, [f"the columns that repeat an earlier name were named {listed(renamed)}."] if renamed else []


def did_you_mean(name: str, known: Sequence[str]) -> str:
    """Suggest the known name that is close to a name; an empty string if none is."""
    is_close = difflib.get_close_matches(name.casefold(), [each.casefold() for each in known])
    return suggestion(name, known) if is_close else ""
