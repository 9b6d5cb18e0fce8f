"""The validate_data step."""

from ..core import tfdv
from ..core.artifacts import Findings, Input, Output, Schema, Source, Statistics, Table
from ..core.errors import SpecError
from .settings import ValidationOptions, ValidationSettings


def require_tfdv(options: ValidationOptions, baseline: str) -> None:
    """Refuse a spec that asks for a check that cannot be made here."""
    asked = {"baseline": baseline or None, "max_drift": options.max_drift, "max_skew": options.max_skew}
    keys = [f"validation.{key}" for key, value in asked.items() if value is not None]
    if keys and not tfdv.is_available():
        raise SpecError(
            f"Skew and drift cannot be checked here: {tfdv.UNAVAILABLE}.",
            fix=f"remove {' and '.join(keys)} from the spec, or run on Linux x86-64",
        )


def validate_data(
    table: Input[Table],
    statistics: Input[Statistics],
    schema: Input[Schema],
    findings: Output[Findings],
    settings: ValidationSettings,
    baseline: Source = "",
) -> None:
    """Check every row and every split against the schema, and stop the run if the data is not fit to use."""
    from ..core.table import TableIndex
    from .anomalies import check_splits
    from .expectations import Expectations
    from .gate import announce, judge
    from .rows import check_rows

    require_tfdv(settings, baseline)
    index = TableIndex.read(table)
    expectations = Expectations.read(schema)
    splits = check_splits(statistics, expectations, settings, baseline)
    rows = check_rows(table, index, expectations, findings, settings)
    found = judge(index, expectations, rows, splits, settings)
    found.write(findings)
    announce(found)
