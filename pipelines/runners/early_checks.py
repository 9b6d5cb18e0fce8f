"""Checks of the paths that a spec names, made before any step runs."""

from shapeline.components.lib.artifacts.run_parts import find_model
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.pretrained.files import kind_read_by
from shapeline.components.lib.sources.paths import locate, resolve, root_of
from shapeline.components.push.step import check_destination
from shapeline.pipelines.run_folder.fingerprints import source_files
from shapeline.pipelines.run_folder.publish import RunFolder
from shapeline.pipelines.spec.model import Spec


def _data_paths(spec: Spec) -> list[str]:
    return [path for name, path in spec.source_paths().items() if name in spec.tables()]


def _would_read(source: str, out: Location) -> bool:
    """Say whether a folder or glob of data includes the files of a run's folder."""
    root = root_of(source)
    if not out.lies_within(root):
        return False
    return root == locate(source) or (out.exists() and any(file.lies_within(out) for file in resolve(source)))


def check_run_folder(spec: Spec, folder: RunFolder) -> None:
    folder.refuse_if_foreign()
    for source in _data_paths(spec):
        if _would_read(source, folder.root):
            raise SpecError(
                f"The run's folder {folder.root} is inside the data, {source}.",
                fix="choose an --out outside it, or the next run would read this one's results as data",
            )
    if spec.only_scores and folder.has_training_results():
        raise SpecError(
            f"{folder.root} holds the results of a training run, which a scoring job would replace.",
            fix="give the job another name, or another --out",
        )


def check_encoders(spec: Spec) -> None:
    for name, source in spec.encoders().items():
        kind_read_by(name, source, spec.features[name].kind)


def check_push(spec: Spec, out: Location) -> None:
    folder = Location(spec.destinations()["push_to"])
    check_destination(folder)
    is_read = any(_would_read(source, folder) for source in _data_paths(spec))
    if is_read or folder.lies_within(out) or out.lies_within(folder):
        raise SpecError(
            f"push.to, {folder}, overlaps {'the data' if is_read else f'the run in {out}'}.",
            fix="give the versions a folder of their own",
        )


def check_scoring(spec: Spec, folder: RunFolder) -> None:
    from shapeline.components.lib.scoring.target import job_target, refuse_as_output

    assert spec.predict
    places = spec.parameters()
    model, out = Location(places["predict_model"]), Location(places["predict_out"])
    if model.lies_within(folder.root):
        raise SpecError(
            f"predict.model, {model}, is in this run's own folder, which gets its model only when the run has ended.",
            fix="add push.to, and name that folder in predict.model",
        )
    if not spec.names_own_pushes("predict_model"):
        find_model(model)
    source_files(spec, "predict_data")
    file = job_target(out, spec.predict.format, places["predict_data"]).file
    for source in _data_paths(spec):
        refuse_as_output(file, source)
    if folder.may_delete(file):
        raise SpecError(f"predict.out, {out}, is among the run's own results.", fix="choose another place")
