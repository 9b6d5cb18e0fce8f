"""The types that a step's signature is written in. Its command line and its KFP component derive from them."""

import os
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from shapeline.components.lib.core.storage import Location

RunPart = Literal["records", "statistics", "model"]


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    SOURCE = "source"
    WORKSPACE = "workspace"


T = TypeVar("T")

Input = Annotated[T, Role.INPUT]
"""An artifact that an earlier step made. `Input[X | None]` is optional, and `Input[Sequence[X]]` takes any number."""

Output = Annotated[T, Role.OUTPUT]


@dataclass(frozen=True)
class Source:
    """Marks an argument that names the user's own files: `Annotated[str, Source("data.train", "The data.")]`.

    The argument is a path, glob or URI, and is empty if there is none. Its files' content counts in the cache key.
    """

    key: str
    """The key of the spec that fills it. A key in a step's section is added to that section. It is empty if the
    graph fills it from several keys."""
    help: str
    run_part: RunPart | None = None
    """If it may name an earlier run or a pushed model, the only part of that which the step reads."""
    is_written: bool = False
    """Whether the step writes there. Such a step is never reused, since what it wrote may be gone."""
    parameter: str = ""
    """Its name among the pipeline's parameters, if the argument's own would be unclear there."""

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.key.split("."))


CuratedSchema = Annotated[str, Source("schema", "A curated schema.pbtxt, which replaces inference.")]

_CHAMPION_HELP = "A model folder. The run fails if the new model is clearly worse than that one on the same test rows."
Champion = Annotated[str, Source("evaluate.champion", _CHAMPION_HELP, run_part="model")]

_MODEL_HELP = "A run's folder, its `model/`, or a `push.to` folder, which stands for its newest version at the time."
ScoringModel = Annotated[str, Source("predict.model", _MODEL_HELP, run_part="model", parameter="predict_model")]

_DATA_HELP = "The rows to score: a file, glob, folder, or s3:// or gs:// URI. They need no label."
ScoringData = Annotated[str, Source("predict.data", _DATA_HELP, parameter="predict_data")]

Workspace = Annotated[str, Role.WORKSPACE]
"""A folder that outlives one attempt at a step, so that the next can resume; empty if there is none."""


class Artifact(Location):
    """What one step hands to another: a folder, unless `is_single_file`."""

    kfp_type: ClassVar[str] = "system.Artifact"
    is_single_file: ClassVar[bool] = False
    results: ClassVar[dict[str, str]] = {}
    """What a run copies to the top of its folder: each name there, and its path in the artifact ("" for all of it)."""
    needs_success: ClassVar[bool] = False
    """Whether a run that fails withholds those results, so that nobody mistakes them for good ones."""

    def __init__(self, uri: str | os.PathLike[str] | Location) -> None:
        super().__init__(uri)
        self.metadata: dict[str, Any] = {}


class QueryRows(Artifact):
    """The rows that a SQL query gave, as Arrow files."""

    kfp_type = "system.Dataset"


class Table(Artifact):
    """Typed, split Parquet files that remember each row's file and line."""

    kfp_type = "system.Dataset"


class Statistics(Artifact):
    """TFDV's statistics of each split."""

    results = {"statistics": ""}


class Schema(Artifact):
    """schema.pbtxt and the feature contract."""

    results = {"schema.pbtxt": "schema.pbtxt"}


class Findings(Artifact):
    """Anomalies, skew, drift, and the rejected rows with their reasons."""

    results = {"rejected.csv": "rejected.csv"}


class NewFindings(Artifact):
    """How the rows to score differ from what the model trained on, and which version of the model that is."""

    results = {"scoring_findings": ""}


class Records(Artifact):
    """Sharded TFRecords and their manifest."""

    kfp_type = "system.Dataset"
    results = {"records": ""}
    needs_success = True


class ShapeReport(Artifact):
    """The trace of names, shapes and dtypes from the records to the labels."""


class Model(Artifact):
    """A SavedModel that takes raw features, and its description."""

    kfp_type = "system.Model"
    results = {"model": ""}
    needs_success = True


class Candidates(Artifact):
    """Trained candidates of a search, with their held-out logits."""


class Evaluation(Artifact):
    """metrics.json and the test predictions. Its metadata holds the headline metrics."""

    kfp_type = "system.Metrics"
    results = {"metrics.json": "metrics.json"}


class Curves(Artifact):
    """The ROC curve and the confusion matrix, as metadata that Kubeflow draws."""

    kfp_type = "system.ClassificationMetrics"


class Pushed(Artifact):
    """The address and number of the version that holds the model."""

    results = {"pushed.json": "pushed.json"}
    needs_success = True


class Report(Artifact):
    """The self-contained HTML report."""

    kfp_type = "system.HTML"
    is_single_file = True
    results = {"report.html": ""}


class Predictions(Artifact):
    """Where the predictions were written, by which model, and how many rows have one."""

    results = {"scoring.json": "scoring.json"}
    needs_success = True


class ScoringReport(Artifact):
    """A self-contained HTML page on the new data and its predictions."""

    kfp_type = "system.HTML"
    is_single_file = True
    results = {"scoring.html": ""}
