"""One set of features for all of a run's files, and how each file's columns are read as them."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from shapeline.components.lib.artifacts.table import SourceFile
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.settings import FeatureSettings
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.reading.base.names import match_names
from shapeline.components.lib.reading.base.options import DataOptions, IngestSettings
from shapeline.components.lib.reading.base.reader import Reader
from shapeline.components.lib.reading.cells.dates import ORDERS
from shapeline.components.lib.reading.cells.markers import marker_numbers
from shapeline.components.lib.reading.cells.numbers import MARKS

from .column_counts import ColumnTally, NumberTally, Survey, ValueTally, add, add_all
from .hidden_vectors import are_bare, holds_bare_vectors, vector_notes
from .infer import count_values, infer_feature, is_few, main_lists, text_reason

_RESERVED = re.compile(r"__shapeline_(file|row)__")
_UNDECLARED = FeatureSettings()


@dataclass(frozen=True)
class Conventions:
    """How the cells of one column of one file are written."""

    decimal: str
    date_order: str
    missing: tuple[str, ...] | None
    """The cells that stand for no value; None for the usual ones."""
    missing_texts: tuple[str, ...] = ()
    missing_numbers: tuple[float, ...] = ()
    """These two stand for no value in a column of single values, even where the format stores types."""
    knows_decimal: bool = True
    knows_order: bool = True
    """Each is false where nothing showed the convention, so that it is only the default."""
    is_lenient: bool = False
    """Whether a cell that cannot be read so is tried with the other decimal mark or order."""


@dataclass(frozen=True)
class Rule:
    """How one file gives one feature."""

    feature: Feature
    column: str | None
    """The name that the file uses; None if it lacks the column."""
    conventions: Conventions
    may_reshape: bool
    """Whether the shape was stated, so that values of another rank are laid out in it."""


@dataclass
class FilePlan:
    """All that is needed to convert a batch of one file: a rule for each feature."""

    sources: list[SourceFile]
    rules: list[Rule] = field(default_factory=list)
    is_for_model: bool = False
    """Whether the features are a trained model's, which no key of a spec can change."""
    file_count: int = 1


@dataclass
class SurveyedFile:
    sources: list[SourceFile]
    """The file, or else the files from the first to the last that were joined."""
    survey: Survey
    decimal: str | None
    """The mark that the file's format suggests."""
    file_count: int = 1
    """Small files that agree in their conventions may be counted, and planned, as one."""

    @property
    def name(self) -> str:
        return self.sources[0].name + (f" (read with {self.file_count - 1:,} more)" if self.file_count > 1 else "")


@dataclass
class Plan:
    files: list[FilePlan]
    features: list[Feature] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ambiguities: list[DataError] = field(default_factory=list)
    """The columns that can be read in two ways. They were left as text."""

    def raise_ambiguities(self) -> None:
        if self.ambiguities:
            raise DataError("\n".join(map(str, self.ambiguities)))


def all_names(files: Sequence[SurveyedFile]) -> list[str]:
    names: list[str] = []
    for file in files:
        matched = set(match_names(names, file.survey.columns).values())
        names += [column for column in file.survey.columns if column not in matched]
    limits.check_columns(len(names), files[0].name)
    if reserved := next(filter(_RESERVED.fullmatch, names), None):
        raise DataError(f"The name {reserved!r} is reserved.", fix="rename that column")
    return names


def infer_plan(
    files: Sequence[SurveyedFile],
    options: DataOptions,
    declared: Mapping[str, FeatureSettings] | None = None,
    labels: IngestSettings | None = None,
) -> Plan:
    """Infer the features. `labels` tells which columns hold classes."""
    names = all_names(files)
    planner = _Planner(files, options, names)
    for name in names:
        planner.infer(name, (declared or {}).get(name, _UNDECLARED), labels)
    return planner.finish()


def fixed_plan(files: Sequence[SurveyedFile], options: DataOptions, features: Sequence[Feature]) -> Plan:
    """Plan to read files as features that are already known, with the conventions that the files show."""
    planner = _Planner(files, options, [feature.name for feature in features])
    for feature in features:
        planner.add_feature(
            feature, planner.evidence(feature.name, FeatureSettings(shape=feature.shape)), may_reshape=True
        )
    return planner.plan


@dataclass
class _Evidence:
    """What all of the files show of one column."""

    total: ColumnTally
    values: ValueTally
    """Its single values, or the leaves if it holds lists."""
    conventions: list[Conventions]
    """For each file."""
    numbers: NumberTally
    dates: int
    """These two count the cells that are numbers and dates, each by its own file's conventions."""
    number_ambiguity: DataError | None
    date_ambiguity: DataError | None


class _Planner:
    def __init__(self, files: Sequence[SurveyedFile], options: DataOptions, names: Sequence[str]) -> None:
        self.files, self.options = files, options
        self.columns = [match_names(names, file.survey.columns) for file in files]
        self.plan = Plan([FilePlan(file.sources, file_count=file.file_count) for file in files])
        singles = [[tally.single for tally in file.survey.columns.values()] for file in files]
        self.file_marks = [_agreed(map(_shown_mark, tallies)) for tallies in singles]
        self.file_orders = [_agreed(map(_shown_order, tallies)) for tallies in singles]
        self.notes: dict[str, list[str]] = {}
        """The features that each note is true of. A note has `{}` in place of their names."""

    def evidence(self, name: str, declared: FeatureSettings) -> _Evidence:
        """Add up a column's counts, and choose its conventions in each file."""
        tallies = [
            file.survey.columns[columns[name]] if name in columns else ColumnTally()
            for file, columns in zip(self.files, self.columns, strict=True)
        ]
        total = add_all(ColumnTally(), tallies)
        if total.holds_single_values():
            total, tallies = total.unwrapped(), [tally.unwrapped() for tally in tallies]
        if holds_bare_vectors(total, declared):
            total, tallies = total.as_vectors(), [tally.as_vectors() for tally in tallies]
        if main_lists(total, declared):
            own = [add_all(ValueTally(), (lists.leaves for lists in tally.lists.values())) for tally in tallies]
        else:
            own = [tally.single for tally in tallies]
        evidence = _Evidence(total, add_all(ValueTally(), own), [], NumberTally(), 0, None, None)
        for file, values, file_mark, file_order in zip(self.files, own, self.file_marks, self.file_orders, strict=True):
            mark = (
                self.options.decimal or _shown_mark(values) or file_mark or _shown_mark(evidence.values) or file.decimal
            )
            if not mark and values.two_way_comma:
                evidence.number_ambiguity = _number_ambiguity(name, file.name, values.two_way_comma)
            order = self.options.date_order or _shown_order(values) or _shown_order(evidence.values) or file_order
            if not order and values.two_way_date:
                evidence.date_ambiguity = _date_ambiguity(name, file.name, values.two_way_date)
            conventions = Conventions(
                mark or MARKS[0],
                order or ORDERS[0],
                self.options.missing,
                missing_texts=self.options.missing or (),
                missing_numbers=marker_numbers(self.options.missing, mark or MARKS[0]),
                knows_decimal=mark is not None,
                knows_order=order is not None,
            )
            evidence.conventions.append(conventions)
            evidence.dates += values.dates.get(conventions.date_order, 0)
            if values.numbers:
                evidence.numbers = add(evidence.numbers, values.numbers[conventions.decimal])
        return evidence

    def infer(self, name: str, declared: FeatureSettings, labels: IngestSettings | None) -> None:
        evidence = self.evidence(name, declared)
        described = [
            file.survey.known[columns[name]]
            for file, columns in zip(self.files, self.columns, strict=True)
            if columns.get(name) in file.survey.known
        ]
        if described and len({(feature.dtype, feature.shape) for feature in described}) == 1:
            feature = described[0].model_copy(update={"name": name, **declared.model_dump(exclude_none=True)})
            self.add_feature(feature, evidence, may_reshape=True)
            return
        are_classes = labels is not None and name in labels.label and labels.task not in (None, "regression")
        feature = infer_feature(name, evidence.total, evidence.numbers, evidence.dates, declared, are_classes)
        spellings = set(evidence.values.boolean_spellings)
        is_respelt = feature.dtype == "bool" and len(spellings) < 3 and not spellings <= {"True", "False"}
        if (
            labels
            and labels.label == (name,)
            and declared == _UNDECLARED
            and (is_respelt or feature.kind == "datetime")
        ):
            feature = feature if evidence.values.stored else _as_text(feature)
        self.add_feature(feature, evidence, may_reshape=declared.shape is not None or are_bare(evidence.total))
        self._add_notes(self.plan.features[-1], evidence, declared)

    def add_feature(self, feature: Feature, evidence: _Evidence, *, may_reshape: bool) -> None:
        if feature.kind == "datetime" or feature.is_timestamp:
            ambiguity = evidence.date_ambiguity
        else:
            ambiguity = None if feature.is_textual else evidence.number_ambiguity
        if ambiguity:
            if feature.kind != "ignore":
                self.plan.ambiguities.append(ambiguity)
            feature = _as_text(feature)
        self.plan.features.append(feature)
        for file, columns, conventions in zip(self.plan.files, self.columns, evidence.conventions, strict=True):
            file.rules.append(Rule(feature, columns.get(feature.name), conventions, may_reshape))

    def _add_notes(self, feature: Feature, evidence: _Evidence, declared: FeatureSettings) -> None:
        values, numbers = evidence.values, evidence.numbers
        is_words = feature.is_textual and feature.kind != "datetime"
        notes = vector_notes(feature, evidence.total, values, declared)
        if values.padded:
            notes.append("Spaces around the values of {} were dropped.")
        if markers := sorted(values.markers | ({} if is_words else values.number_markers)):
            how = " To keep that as text, list the markers you want in data.missing." if is_words else ""
            verb = "was" if len(markers) == 1 else "were"
            notes.append(f"In {{}}, {listed(markers)} {verb} read as missing.{how}")
        total = count_values(values)
        if is_words and declared == _UNDECLARED and values.untyped and is_few(total - numbers.cells, total):
            if reason := text_reason(values, numbers):
                notes.append(f"{{}} stays text: {reason}.")
        elif is_words and declared == _UNDECLARED and total:
            if numbers.cells == total and not values.zero_led:
                notes.append("The numbers in {} are stored as text, and stay so unless declared with kind: number.")
            if is_few(total - values.measures, total) and values.measures:
                notes.append("The numbers in {} are followed by a word, so they stay text; remove it if it is a unit.")
        if not feature.is_textual:
            notes += _number_notes(feature, evidence, is_declared=self.options.decimal is not None)
        if feature.kind == "datetime" and values.two_way_date and not self.options.date_order:
            orders = " or ".join(sorted({each.date_order.replace("_", " ") for each in evidence.conventions}))
            notes.append(f"The dates of {{}} were read {orders}; data.date_order sets that.")
        for note in notes:
            self.notes.setdefault(note, []).append(feature.name)

    def finish(self) -> Plan:
        self.plan.notes = [note.replace("{}", listed(names), 1) for note, names in self.notes.items()]
        for file, planned in zip(self.files, self.plan.files, strict=True):
            if file.survey.rows and (absent := [rule.feature.name for rule in planned.rules if rule.column is None]):
                self.plan.notes.append(f"{file.name} lacks {listed(absent)}, taken as missing in its rows.")
        return self.plan


def _number_notes(feature: Feature, evidence: _Evidence, *, is_declared: bool) -> list[str]:
    notes, values = [], evidence.values
    for unit in values.units:
        notes.append("In {}, 12% is read as 0.12." if unit == "%" else f"The sign {unit} was dropped from {{}}.")
    has_decimal_comma = any(each.decimal == "," for each in evidence.conventions)
    if not is_declared and has_decimal_comma and (evidence.numbers.fractional or values.two_way_number):
        notes.append("In {}, the decimal mark is the comma; data.decimal sets that.")
    elif not is_declared and values.two_way_comma:
        notes.append("In {}, commas were read as separating thousands, not decimals; data.decimal sets that.")
    if feature.dtype in ("float16", "float32") and (evidence.numbers.beyond_float32 or values.stored.get("float64")):
        notes.append(f"The declared dtype {feature.dtype} may drop digits of {{}}.")
    return notes


def _as_text(feature: Feature) -> Feature:
    return feature.model_copy(update={"dtype": "string", "kind": "ignore" if feature.kind == "ignore" else "category"})


def may_mix_conventions(survey: Survey, reader: Reader) -> bool:
    """Tell whether files that were counted as one might get other conventions if each were counted alone."""
    options, usual_mark = reader.options, reader.decimal
    marks: set[str | None] = {usual_mark} - {None}
    orders: set[str | None] = set()
    for column in survey.columns.values():
        for values in (column.single, column.bare.leaves, *(lists.leaves for lists in column.lists.values())):
            marks.update(values.needed.keys() & MARKS)
            orders.update(values.needed.keys() & ORDERS)
            # Where the column does not settle it, a file goes by its other columns, or else by its format.
            if values.two_way_number:
                marks.add(_shown_mark(values) or usual_mark or (None if values.two_way_comma else "."))
            if values.two_way_date:
                orders.add(_shown_order(values))
    return (len(marks) > 1 and not options.decimal) or (len(orders) > 1 and not options.date_order)


def _agreed(choices: Iterable[str | None]) -> str | None:
    shown = Counter(filter(None, choices))
    return next(iter(shown)) if len(shown) == 1 else None


def _shown_mark(values: ValueTally) -> str | None:
    """Give the decimal mark that a column of numbers shows by cells that read in one way only."""
    if not values.numbers:
        return None
    point, comma = (values.numbers[mark].cells for mark in MARKS)
    if point == comma or 2 * max(point, comma) < count_values(values):
        return None
    # One mistyped 1,5 must not turn every 1.234 around it into thousands.
    is_typo = comma > point and "." in values.two_way_number and comma - point <= values.two_way_numbers / 20
    return "." if point > comma or is_typo else ","


def _shown_order(values: ValueTally) -> str | None:
    day_first, month_first = (values.dates.get(order, 0) for order in ORDERS)
    return None if day_first == month_first else ORDERS[month_first > day_first]


def _number_ambiguity(name: str, file: str, cell: str) -> DataError:
    return DataError(
        f"The numbers of {name!r} are ambiguous: the comma may mark decimals or thousands.",
        found=f"{cell!r} in {file}, and no cell that settles it",
        fix='set data.decimal to "," for decimals or to "." for thousands',
    )


def _date_ambiguity(name: str, file: str, cell: str) -> DataError:
    return DataError(
        f"The dates of {name!r} are ambiguous: the day or the month may come first.",
        found=f"{cell!r} in {file}, and no day above 12 that settles it",
        fix="set data.date_order to day_first or month_first, or write the dates as 2021-03-04",
    )
