"""The `data` section of the spec: how files are read and how they are split."""

import codecs
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from shapeline.components.lib.core.contract import EvalSplit, TaskName
from shapeline.components.lib.core.database_url import EXAMPLE_URL, holds_password, variables_in
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.settings import BeamSettings, FeatureSettings, Settings
from shapeline.components.lib.core.user_code import UserCode

Share = Annotated[float, Field(ge=0, lt=1)]


def _checked_url(url: str) -> str:
    # pydantic would quote the value in a ValueError.
    if holds_password(url):
        raise SpecError(
            "data.database holds a password, which would be stored with the spec and in a compiled pipeline.",
            expected=f"the name of an environment variable in its place: {EXAMPLE_URL}",
            fix="export the password under that name. In a shell, put the URL in single quotes",
        )
    if "://" not in url and not variables_in(url):
        raise SpecError("data.database is not a URL.", expected=f"one such as {EXAMPLE_URL} or sqlite:///loans.db")
    return url


DatabaseUrl = Annotated[str, AfterValidator(_checked_url)]


class SplitOptions(Settings):
    """How the splits that have no files of their own are taken from `data.train`."""

    eval: Share = 0.15
    """The share of the rows that goes to `eval`, unless `data.eval` is given."""
    test: Share = 0.15
    """The share of the rows that goes to `test`, unless `data.test` is given."""
    key: str | None = None
    """A column, such as a customer's id. Rows that agree in it go to the same split."""
    time: str | None = None
    """A column of dates or numbers. The latest rows go to `test`, and those before them to `eval`. With `key`, the
    keys that appeared last do."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.eval + self.test >= 1:
            raise ValueError("eval and test leave no rows for train; together they must be under 1")
        return self

    @property
    def method(self) -> EvalSplit:
        if self.time is not None:
            return "time"
        return "random" if self.key is None else "key"


class DataOptions(Settings):
    """How the data is read. Whatever is left out is worked out from the files."""

    database: DatabaseUrl | None = None
    """The SQLAlchemy URL of the database that `.sql` files are run on. `$NAME` in it comes from the environment."""
    id: str | None = None
    """The column that names a row from week to week. By default, a column that is inferred to be an id."""
    split: SplitOptions = SplitOptions()
    """How the splits that have no files of their own are taken from `data.train`."""
    missing: tuple[str, ...] | None = None
    """The cells that stand for a missing value, in place of `NA`, `null`, `?` and the like. A blank always does."""
    delimiter: Annotated[str, Field(pattern=r"^[\t -!#-~]$")] | None = None
    """The character between the cells of a text file."""
    encoding: str | None = None
    """The encoding of text files, if it is not UTF-8, Windows-1252, or UTF-16 with a byte order mark."""
    header: Annotated[int, Field(ge=1)] | None = None
    """The line of a text file, or the row of a sheet, that holds the columns' names."""
    columns: tuple[str, ...] | None = None
    """The columns' names, for files that have no header."""
    sheet: str | None = None
    """The sheet of a workbook to read; by default the first that holds a table."""
    keep_all_rows: bool = False
    """Whether to keep the empty rows, repeated headers, totals and the like below the header. `predict` always does."""
    quoted: bool | None = None
    """Whether quotes enclose the cells of a text file. With `false` a quote is text, and each line is a row."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a column such as `1,234` that does not show it."""
    date_order: Literal["day_first", "month_first"] | None = None
    """How to read a column of dates such as `03/04/2021` that does not show its order."""

    @field_validator("missing", mode="before")
    @classmethod
    def _markers_are_text(cls, markers: object) -> object:
        # YAML reads the markers -999 and null as a number and as nothing.
        if isinstance(markers, str | int | float):
            markers = [markers]
        if isinstance(markers, list | tuple):
            return ["null" if marker is None else str(marker) for marker in markers]
        return markers

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str | None) -> str | None:
        if encoding is None:
            return None
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding; try utf-8, cp1252 or shift_jis") from None
        return codecs.lookup(encoding).name


class ReadOptions(DataOptions):
    """What a source is opened with: the user's options, and what the caller knows of the columns."""

    image_columns: tuple[str, ...] = ()
    """The features whose cells are image files, or their paths."""
    declared_columns: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The features that a trained model reads."""
    keep: tuple[str, ...] = ()
    """The columns to copy, unparsed, beside the predictions."""

    @classmethod
    def of(cls, options: DataOptions, **columns: Iterable[str]) -> Self:
        given = {key: getattr(options, key) for key in DataOptions.model_fields}
        return cls.model_validate(given | {key: tuple(names) for key, names in columns.items()})


class IngestSettings(DataOptions):
    label: tuple[str, ...] = ()
    """The label's columns. Their classes stay as written, and each class is kept in `train`."""
    allow_empty: bool = False
    """Skip `champion` while no model has been pushed to it."""
    task: TaskName | None = None
    """What is predicted; by default it follows from the label."""
    features: dict[str, FeatureSettings] = Field(default_factory=dict)
    """What should differ from the inference, by feature."""
    transform: UserCode | None = None
    """The next step's function. `features` may name its columns, and an ignored column that it reads is parsed."""
    beam: BeamSettings = BeamSettings()
    """Where the data steps run."""
