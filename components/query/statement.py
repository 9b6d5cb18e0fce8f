"""The query in a `.sql` file."""

import re

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.sources.paths import resolve

_MAX_BYTES = 16 << 20
_FIRST_WORD = re.compile(r"(?s)(?:[\s(]+|(?:--|#)[^\n]*|/\*.*?\*/)*+(\w*)")
_QUERY_WORDS = ("select", "with", "values", "table", "from")
_FIX = "write one SELECT in it. For a dump, load it into a database first"


def read_statement(file: Location) -> str:
    """Refuse what is not a query, since some databases commit a DROP or a TRUNCATE at once."""
    name = shown_name(file)
    if resolve(file.uri) != [file]:
        raise SpecError(f"{name} is not one file.", fix="name one .sql file, and join several queries by UNION ALL")
    if file.size() > _MAX_BYTES:
        raise SpecError(f"{name} is too large to be a query.", expected=f"at most {_MAX_BYTES >> 20} MiB", fix=_FIX)
    try:
        # Some databases do not end a comment at a lone CR, and would drop the lines after it.
        text = re.sub(r"\r\n?", "\n", file.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise SpecError(f"{name} is not UTF-8 text.", found=str(error), fix="save it as UTF-8") from None
    first = _FIRST_WORD.match(text)
    assert first
    if first[1].lower() not in _QUERY_WORDS:
        raise SpecError(
            f"{name} does not hold a query.",
            expected="one statement that starts with SELECT or WITH",
            found=text[first.start(1) :].split(maxsplit=1)[0][:40] if text[first.start(1) :] else "no statement",
            fix=_FIX,
        )
    # Oracle and Trino refuse a closing semicolon.
    return text.rstrip().removesuffix(";")


def has_order_by(statement: str) -> bool:
    return bool(re.search(r"(?i)\border\s+by\b", statement))
