"""What the steps of a scoring job hand on. The predictions themselves go to a place of the user's."""

from pydantic import BaseModel

from shapeline.components.lib.core.contract import TaskName
from shapeline.components.lib.core.faults import Fault
from shapeline.components.lib.core.versioned_json import Stored


class CheckedModel(Stored):
    """The model that new data was checked against. A newer version may have been pushed by the time of scoring."""

    file_name = "checked.json"

    location: str


class OutputSummary(BaseModel):
    """One class, or one target of a regression."""

    name: str
    rows: int | None
    """How many it is the prediction of, where each row gets one class."""
    mean: float
    """Of its probability, or of the target's predictions."""
    mean_in_training: float


class Scoring(Stored):
    file_name = "scoring.json"

    model: str
    """The folder of the model itself: of a pushed one, its version."""
    data: str
    location: str
    """The file of predictions."""
    rows: int
    blank_rows: int
    """Those of `rows` that have no prediction, because of `faults`."""
    faults: list[Fault]
    task: TaskName | None
    outputs: list[OutputSummary]
    """Empty if no row has a prediction."""
    notes: list[str]
    """What the reader skipped or assumed."""
    warnings: list[str]
