"""The inputs that a new file lacks, and the columns that they may have been renamed to."""

from collections.abc import Iterator

from shapeline.components.lib.artifacts.findings import Anomaly
from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.core.errors import nearest
from shapeline.components.lib.core.wording import counted, listed, quoted
from shapeline.components.lib.reading.base.names import fold, match_names
from shapeline.components.lib.reading.for_model import ModelInput


def absent_inputs(opened: ModelInput) -> list[set[str]]:
    """Name the inputs that each file lacks. A format that leaves out blanks may lack an input that has some."""
    return [
        {
            rule.feature.name
            for rule in plan.rules
            if rule.column is None
            and file.survey.columns
            and not (reader.may_omit_columns and rule.feature.has_missing)
        }
        for reader, file, plan in zip(opened.readers, opened.files, opened.plan.files, strict=True)
    ]


def missing_columns(opened: ModelInput, contract: Contract) -> Iterator[Anomaly]:
    absent = absent_inputs(opened)
    trained = [feature.name for feature in contract.features]
    for name in trained:
        lacking = [file for file, names in zip(opened.files, absent, strict=True) if name in names]
        if not lacking:
            continue
        columns = lacking[0].survey.columns
        matched = set(match_names(trained, columns).values())
        new = [column for column in columns if column not in matched]
        fix = "add the column"
        longer = (column for column in new if fold(name) in fold(column))
        if renamed := nearest(name, new) or next(longer, None):
            fix = f"if {quoted(renamed)} is that column, give it its old name"
        elif new:
            fix += ", or give it its old name"
        more = sum(file.file_count for file in lacking) - 1
        others = f" and {counted(more, 'other file')}" if more else ""
        yield Anomaly(
            feature=name,
            splits=[],
            severity="error",
            summary=f"Feature {name!r} is missing from {lacking[0].sources[0].name}{others}.",
            found=f"columns that training did not have: {listed(new)}" if new else "",
            fix=fix,
        )
