"""The conventions that a run settles, and the plan that reads new files by them.

A cell that can be read in two ways is read as in training, whatever stands beside it. The other cells can only show
that this would be wrong, and the file is then refused.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from shapeline.components.lib.core.contract import ColumnReading, Contract, Feature, Reading
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.reading.base.names import match_names
from shapeline.components.lib.reading.base.options import DataOptions
from shapeline.components.lib.reading.cells.dates import ORDERS
from shapeline.components.lib.reading.cells.distinct import MARKERS
from shapeline.components.lib.reading.cells.markers import marker_numbers, text_markers
from shapeline.components.lib.reading.cells.numbers import MARKS

from .column_counts import ColumnTally, Survey, ValueTally, add_all
from .plan import Conventions, FilePlan, Plan, Rule, SurveyedFile

T = TypeVar("T")
_NOT_OF_A_FILE = {"split", "keep_all_rows", "missing", "decimal", "date_order"}
_MARK_NAMES = {".": "point", ",": "comma"}


def settled_reading(plan: Plan, options: DataOptions, kept_markers: Mapping[str, set[str]]) -> Reading:
    """Say how a run read its files. `kept_markers` are the likes of `NA` that a column of stored strings holds."""
    columns = {}
    for index, feature in enumerate(plan.features):
        having = [file for file in plan.files if file.rules[index].column is not None]
        by_file = [file.rules[index].conventions for file in having for _ in range(file.file_count)]
        missing, kept = options.missing, kept_markers.get(feature.name)
        if missing is None and kept:
            missing = tuple(marker for marker in MARKERS if marker not in kept)
        decimal = _commonest(each.decimal for each in by_file if each.knows_decimal) if _has_numbers(feature) else None
        order = _commonest(each.date_order for each in by_file if each.knows_order) if _has_dates(feature) else None
        numbers = marker_numbers(missing, decimal or MARKS[0]) if feature.is_integer or feature.is_float else ()
        column = ColumnReading(decimal=decimal, date_order=order, missing=missing, missing_numbers=numbers)
        if column != ColumnReading():
            columns[feature.name] = column
    keys = DataOptions.model_fields.keys() - _NOT_OF_A_FILE
    return Reading(options=options.model_dump(mode="json", include=keys, exclude_defaults=True), columns=columns)


def _commonest(choices: Iterable[T]) -> T | None:
    return next((choice for choice, _ in Counter(choices).most_common(1)), None)


def _has_dates(feature: Feature) -> bool:
    return feature.kind == "datetime" or feature.is_timestamp


def _has_numbers(feature: Feature) -> bool:
    return (feature.is_integer or feature.is_float) and not feature.encoded_image


def settled_conventions(feature: Feature, contract: Contract, options: DataOptions, usual: str | None) -> Conventions:
    """Choose by the options, else as the run did, else by the `usual` decimal mark of the file's format."""
    column = contract.reading_of(feature)
    mark, order = options.decimal or column.decimal or usual, options.date_order or column.date_order
    missing, numbers = column.missing, column.missing_numbers
    if options.missing is not None:
        missing, numbers = options.missing, marker_numbers(options.missing, mark or MARKS[0])
    return Conventions(
        mark or MARKS[0],
        order or ORDERS[0],
        missing,
        missing_texts=text_markers(feature, missing),
        missing_numbers=numbers,
        knows_decimal=mark is not None,
        knows_order=order is not None,
        is_lenient=True,
    )


def settled_plan(
    files: Sequence[SurveyedFile], options: DataOptions, features: Sequence[Feature], contract: Contract
) -> Plan:
    plan = Plan([], list(features))
    for file in files:
        columns = match_names((feature.name for feature in features), file.survey.columns)
        rules = [
            Rule(each, columns.get(each.name), settled_conventions(each, contract, options, file.decimal), True)
            for each in features
        ]
        plan.files.append(FilePlan(file.sources, rules))
        if options.decimal is None:
            plan.ambiguities += _doubtful_numbers(file, _tallies(file, (r for r in rules if _has_numbers(r.feature))))
        if options.date_order is None:
            plan.ambiguities += _doubtful_dates(file, _tallies(file, (r for r in rules if _has_dates(r.feature))))
    return plan


def may_be_doubted(survey: Survey, options: DataOptions, conventions: Mapping[str, Conventions]) -> bool:
    """Tell whether `settled_plan` could refuse any part of some rows, given each feature's conventions."""
    for name, column in match_names(conventions, survey.columns).items():
        own, values = conventions[name], _all_values(survey.columns[column])
        others = values.needed.keys() - {own.decimal, own.date_order}
        if not options.decimal and (others.intersection(MARKS) or (values.two_way_comma and not own.knows_decimal)):
            return True
        if not options.date_order and (others.intersection(ORDERS) or (values.two_way_date and not own.knows_order)):
            return True
    return False


def _tallies(file: SurveyedFile, rules: Iterable[Rule]) -> list[tuple[Rule, ValueTally]]:
    return [(rule, _all_values(file.survey.columns[rule.column])) for rule in rules if rule.column is not None]


def _all_values(tally: ColumnTally) -> ValueTally:
    """Count a column's values, those in lists too."""
    return add_all(ValueTally(), [tally.single, *(lists.leaves for lists in tally.lists.values())])


def _shown(readable: Mapping[str, int]) -> str | None:
    """Give the one of two conventions under which more cells can be read."""
    return max(readable, key=readable.__getitem__) if len(set(readable.values())) > 1 else None


def _doubtful_numbers(file: SurveyedFile, tallies: Sequence[tuple[Rule, ValueTally]]) -> list[DataError]:
    shown = [_shown({mark: each.cells for mark, each in values.numbers.items()}) for _, values in tallies]
    changed = {
        mark for (rule, _), mark in zip(tallies, shown, strict=True) if mark and mark != rule.conventions.decimal
    }
    errors = []
    for (rule, values), own in zip(tallies, shown, strict=True):
        mark, cell = rule.conventions.decimal, values.two_way_comma or values.two_way_number
        if cell and own != mark and (others := changed - {mark}):
            reason = f"other cells have a decimal {_MARK_NAMES[others.pop()]}"
        elif "," in cell and own is None and not rule.conventions.knows_decimal:
            reason = "no cell settles it"
        else:
            continue
        errors.append(
            DataError(
                f"The numbers of {rule.feature.name!r} can be read in two ways.",
                expected=f"a decimal {_MARK_NAMES[mark]}" if rule.conventions.knows_decimal else "",
                found=f"{cell!r} in {file.name}, where {reason}",
                fix='give the decimal mark, as in --set data.decimal="," or ".", or pass numbers and not text',
            )
        )
    return errors


def _doubtful_dates(file: SurveyedFile, tallies: Sequence[tuple[Rule, ValueTally]]) -> list[DataError]:
    shown = [_shown(values.dates) for _, values in tallies]
    changed = {
        order
        for (rule, _), order in zip(tallies, shown, strict=True)
        if order and rule.conventions.knows_order and order != rule.conventions.date_order
    }
    errors = []
    for (rule, values), own in zip(tallies, shown, strict=True):
        order, cell = rule.conventions.date_order, values.two_way_date
        if cell and not rule.conventions.knows_order:
            reason = "the training data did not show which comes first"
        elif cell and own != order and changed - {order}:
            reason = f"other cells do not have the {order.replace('_', ' ')}, as the training data did"
        else:
            continue
        errors.append(
            DataError(
                f"The dates of {rule.feature.name!r} are ambiguous: the day or the month may come first.",
                found=f"{cell!r} in {file.name}, and {reason}",
                fix="add --set data.date_order=day_first or month_first, or give the dates as 2021-03-04",
            )
        )
    return errors
