"""A conformance check for a family of models, in the manner of scikit-learn's `check_estimator`."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from shapeline.components.lib.artifacts.model_card import SAVED_MODEL, ModelCard
from shapeline.components.lib.core.contract import Contract, LossChoice, QuantileLoss
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.dataset.describe import to_table
from shapeline.components.lib.models.export import export_model
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.estimator import Budget
from shapeline.components.lib.training.folds import Fold
from shapeline.components.lib.training.jobs import Estimators, MemberStore, train_job
from shapeline.components.lib.training.learner import ALL_LOSSES, Ensemble, Job, Learner, Member, SearchSoFar
from shapeline.components.lib.training.options import FitOptions, GpuSettings, TrainOptions
from shapeline.components.lib.training.training_data import TrainingData, open_training_data

from .write_records import write_splits

_TRAIN_ROWS, _EVAL_ROWS = 150, 50
_SHORT_TRAINING = FitOptions(epochs=15, learning_rate=0.01)
_TOLERANCE = 1e-3
_LOSSES: dict[str, LossChoice] = {
    "poisson": "poisson",
    "tweedie": "tweedie",
    "mae": "mae",
    "quantile": QuantileLoss(quantile=0.8),
}

_SERVE_WITH_TENSORFLOW_ALONE = """
import sys
import numpy as np
import tensorflow as tf

for folder in sys.argv[1:]:
    request = {key: tf.constant(values) for key, values in np.load(f"{folder}/request.npz").items()}
    model = tf.saved_model.load(f"{folder}/saved_model")
    np.save(f"{folder}/served.npy", model.signatures["serving_default"](**request)["logits"])
"""


def check_family(family: type[Learner], *others: type[Learner]) -> None:
    """Check that a subclass of `Learner` is safe to use in a search, or raise a ModelError that says what is wrong.

    On small data of each of its `tasks` and `losses`, the candidates of its first iteration must beat guessing, fit the
    same for the same seed, and survive a replay. Rebuilt from their stored state, they must predict what the fit did,
    whatever the batch. Their SavedModel must do the same in a process that has imported only TensorFlow.

    Several families are checked faster in one call, where they share the data and one SavedModel.
    """
    families = family, *others
    for each in families:
        _check_class(each)
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        expected = {}
        for task in dict.fromkeys(task for each in families for task in (*each.tasks, *each.losses)):
            folder = Path(scratch, task)
            suited = [each for each in families if task in (*each.tasks, *each.losses)]
            expected[folder] = _check_task(suited, task, folder)
        _check_saved_models(" or ".join(each.__name__ for each in families), expected)


def _check_class(family: type[Learner]) -> None:
    if not (isinstance(family, type) and issubclass(family, Learner)):
        raise ModelError("check_family takes a subclass of Learner.", found=repr(family))
    name = family.__name__
    if not dataclasses.is_dataclass(family) or not getattr(vars(family).get("__dataclass_params__"), "frozen", False):
        raise ModelError(f"{name} is not a frozen dataclass.", fix="decorate it with @dataclass(frozen=True)")
    reserved = {"family", *dir(Learner)}
    if taken := [field.name for field in dataclasses.fields(family) if field.name in reserved]:
        raise ModelError(
            f"{name}'s field {taken[0]!r} hides an attribute of Learner.",
            fix="rename the hyperparameter; set `family` and `tasks` without a type annotation",
        )
    if not isinstance(getattr(family, "family", None), str):
        raise ModelError(f"{name} has no name.", fix="set `family` to the name of its entry point")
    if not family.tasks or not set(family.tasks) <= set(TASKS):
        raise ModelError(f"{name}.tasks is not valid.", expected=f"some of {tuple(TASKS)}", found=repr(family.tasks))
    if not set(family.losses) <= set(ALL_LOSSES):
        raise ModelError(f"{name}.losses is not valid.", expected=f"some of {ALL_LOSSES}", found=repr(family.losses))


def _check_task(families: list[type[Learner]], task: str, folder: Path) -> np.ndarray:
    """Check the candidates on one task or loss, and export their sum. Return the logits that the export should give."""
    features = _write_records(task, Location(folder / "records"))
    with open_training_data(Location(folder / "records"), TrainOptions(), GpuSettings(count=0)) as data:
        members = []
        for family in families:
            try:
                for name, learner in _check_proposals(family, data):
                    _check_replay(learner)
                    job = Job(name, learner.configured(_SHORT_TRAINING, data.summary, 0, 0), 0, data.fingerprint)
                    members.append(_check_fit(data, job, folder))
                    _check_module(data, members[-1], features)
            except ModelError as error:
                raise ModelError(f"{family.__name__} fails on a {task} task. {error}") from error
        export_model(data, Ensemble(tuple(members), (np.array(1.0),) * len(members)), [], folder)
    keys = {each.feature: each.key for each in ModelCard.read(Location(folder)).inputs}
    np.savez(folder / "request.npz", **{keys[name]: values for name, values in features.items()})
    return np.sum([member.held_out_logits() for member in members], axis=0)


def _write_records(task: str, folder: Location) -> dict[str, np.ndarray]:
    """Write numbers, a category and a vector, with labels that any model can learn. Return the eval features."""
    random, rows = np.random.default_rng(0), _TRAIN_ROWS + _EVAL_ROWS
    first, second = random.normal(size=(2, rows)).astype(np.float32)
    colour = random.choice(["red", "green", "blue"], rows)
    vector = (first[:, None] + random.normal(size=(rows, 40))).astype(np.float32)
    features = {"first": first, "second": second, "colour": colour, "vector": vector}
    score = first + 0.5 * second + 0.5 * (colour == "red") + random.normal(0, 0.3, rows)
    by_task = {
        "binary": ({"y": (score > 0).astype(int)}, ("0", "1")),
        "multiclass": ({"y": np.digitize(score, [-0.5, 0.7])}, ("0", "1", "2")),
        "multilabel": ({"y": (score > 0).astype(int), "z": (second > 0).astype(int)}, ("y", "z")),
        "regression": ({"y": 10 + 3 * score, "z": first - second}, ()),
    }
    labels, classes = ({"y": np.exp(score / 2)}, ()) if task in _LOSSES else by_task[task]
    table, columns = to_table(features | labels)
    columns = [each.model_copy(update={"kind": "category"}) if each.name == "colour" else each for each in columns]
    name = "regression" if task in _LOSSES else TASKS[task].name
    contract = Contract(
        features=tuple(columns), labels=tuple(labels), task=name, loss=_LOSSES.get(task), classes=classes
    )
    write_splits(folder, contract, {"train": table[:_TRAIN_ROWS], "eval": table[_TRAIN_ROWS:]})
    return {name: values[_TRAIN_ROWS:] for name, values in features.items()}


def _check_proposals(family: type[Learner], data: TrainingData) -> list[tuple[str, Learner]]:
    search = SearchSoFar(1, data.summary, proposed=[], trained=[], ensemble=[], weights={}, loss=1.0)
    proposals = family.propose(search)
    if not proposals or not isinstance(proposals, list) or not all(_is_proposal(each, family) for each in proposals):
        raise ModelError(
            "Its `propose` gives no valid candidates in iteration 1.",
            expected=f"a list of (name, {family.__name__}) pairs",
            found=repr(proposals),
        )
    try:
        hash(tuple(proposals))
    except TypeError as error:
        raise ModelError("Its hyperparameters are not hashable.", found=str(error), fix="use tuples") from error
    if family.propose(search) != proposals:
        raise ModelError(
            "Its `propose` is not deterministic, so a resumed search would differ.",
            fix="seed any random choice with search.iteration",
        )
    return proposals


def _is_proposal(proposal: object, family: type[Learner]) -> bool:
    match proposal:
        case (str(), learner):
            return isinstance(learner, family)
    return False


def _check_replay(learner: Learner) -> None:
    problem = "Its hyperparameters do not survive being stored as JSON for a replay."
    fix = "annotate each field with a plain type: int, float, bool, str, or a tuple of those"
    try:
        replayed = type(learner).from_design(json.loads(json.dumps(learner.to_design())), ())
    except Exception as error:
        raise ModelError(problem, found=str(error).splitlines()[0], fix=fix) from error
    if replayed != learner:
        raise ModelError(problem, expected=repr(learner), found=repr(replayed), fix=fix)


def _check_fit(data: TrainingData, job: Job, folder: Path) -> Member:
    def fit(job: Job, store: str, estimators: Estimators | None = None) -> Member:
        return train_job(data, job, MemberStore(Location(folder / store)), Budget(), None, estimators).unless_failed()

    reused: Estimators = {}
    member, repeated = fit(job, "first"), fit(job, "repeated", reused)
    logits = member.held_out_logits()
    if not np.array_equal(logits, repeated.held_out_logits()):
        raise ModelError("Two fits with the same seed differ.", fix="draw every random number from `seed`")
    loss, guessing = data.head.mean_loss(logits, data.prepared.held_out), data.head.prior_loss(data.prepared.held_out)
    if not loss < guessing:
        raise ModelError(
            "It does no better than guessing on easy data.",
            expected=f"a loss below {guessing:.3g}, from {data.head.task.logit_meaning}",
            found=f"{loss:.3g}",
        )
    # A later fit on other rows overwrites anything that the family keeps outside its state.
    fit(dataclasses.replace(job, rows=Fold(1, 2, trains_on_eval=False)), "fold", reused)
    return member


def _check_module(data: TrainingData, member: Member, features: dict[str, np.ndarray]) -> None:
    preprocessor, expected = data.preprocessor, member.held_out_logits()
    rows = {key: data.prepared.held_out[key] for key in preprocessor.specs}
    if member.learner.needs_raw_features:
        rows |= {preprocessor.raw_keys[name]: values for name, values in features.items()}
    module = member.learner.module(data, member, ())

    def predict(batch: slice) -> np.ndarray:
        return np.asarray(module({key: tf.constant(values[batch]) for key, values in rows.items()}))

    if not _agree(predict(slice(None)), expected):
        raise ModelError(
            "Rebuilt from its stored state, it does not predict what its fit did.",
            fix="return from `fit` all that `logits` needs, and keep nothing elsewhere",
        )
    for batch in (slice(1), slice(5, 12)):
        if not _agree(predict(batch), expected[batch]):
            raise ModelError(
                "A row's logits depend on the other rows of its batch.",
                fix="compute statistics in `fit`, and reduce over no batch axis in `logits`",
            )


def _check_saved_models(name: str, expected: dict[Path, np.ndarray]) -> None:
    command = [sys.executable, "-c", _SERVE_WITH_TENSORFLOW_ALONE, *map(str, expected)]
    ended = subprocess.run(command, capture_output=True, text=True)
    for folder, logits in expected.items():
        problem = f"{name} fails on a {folder.name} task. With TensorFlow alone, its {SAVED_MODEL}"
        if not (folder / "served.npy").is_file():
            found = "\n".join(ended.stderr.strip().splitlines()[-3:])
            raise ModelError(f"{problem} does not run.", found=found, fix="use no other library's operations")
        if not _agree(np.load(folder / "served.npy"), logits):
            raise ModelError(f"{problem} does not predict what its fit did.")


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
