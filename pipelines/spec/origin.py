"""The part of a version's lineage that is known when the pipeline is compiled."""

import json
import os
import subprocess

from shapeline.components.lib.artifacts.lineage import GitCommit, Origin
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.settings import FeatureChecks
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import code_files, code_hashes, split_reference

from .model import Spec
from .tracking import TrackedJob

_NOT_AFFECTING_TRAINING = {
    "name", "validation", "records", "evaluate", "push", "predict", "tracking", "gpu", "beam", "kubeflow",
}  # fmt: skip
_GIT_SECONDS = 30


def origin_of(spec: Spec) -> Origin:
    local_code = [reference for reference in spec.user_code() if _is_on_this_machine(reference, spec)]
    return Origin(
        spec=spec.for_recording(),
        training_hash=_training_hash(spec),
        git=_git_commit(spec.file, [file for reference in local_code for file in code_files(reference)]),
        code={reference: code_hashes(reference) if reference in local_code else {} for reference in spec.user_code()},
    )


def tracked_job(spec: Spec, runner: str, last_step: str = "") -> TrackedJob | None:
    if not spec.tracking:
        return None
    return TrackedJob(name=spec.name, options=spec.tracking, origin=origin_of(spec), runner=runner, last_step=last_step)


def _is_on_this_machine(reference: str, spec: Spec) -> bool:
    file = Location(split_reference(reference)[0])
    return not file.is_remote and not spec.kubeflow.is_on_a_volume(file.uri) and file.is_file()


def _training_hash(spec: Spec) -> str:
    """Leave the defaults out, so that a later release with more keys gives the same hash."""
    without_paths = spec.relocated(lambda _key, path: "./code.py" if path.endswith(".py") else "./data")
    values = without_paths.model_dump(mode="json", exclude=_NOT_AFFECTING_TRAINING, exclude_defaults=True)
    # Like a path, it only says where the rows are.
    values.get("data", {}).pop("database", None)
    features = {
        name: {key: value for key, value in keys.items() if key not in FeatureChecks.model_fields}
        for name, keys in values.get("features", {}).items()
    }
    values["features"] = {name: keys for name, keys in features.items() if keys}
    return digest(json.dumps(values, sort_keys=True))


def _git_commit(spec_file: Location | None, code: list[Location]) -> GitCommit | None:
    """Describe the repository that holds the spec's file or, for a spec that has none, the working folder."""
    files = [spec_file, *code] if spec_file else code
    if spec_file and spec_file.is_remote:
        return None
    folder = os.path.dirname(os.path.realpath(spec_file.uri)) if spec_file else "."
    if not (commit := _git(folder, "rev-parse", "--verify", "HEAD")):
        return None
    # Other untracked files do not count, since runs and versions are often written beside the spec.
    is_tracked = all(_git(folder, "ls-files", "--", os.path.realpath(file.uri)) for file in files)
    is_unchanged = _git(folder, "status", "--porcelain", "--untracked-files=no") == ""
    return GitCommit(commit=commit, dirty=not (is_tracked and is_unchanged))


def _git(folder: str, *arguments: str) -> str | None:
    """Give what a git command prints, or None if it fails or git is not installed."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", folder, *arguments]
    try:
        ended = subprocess.run(command, capture_output=True, check=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    return ended.stdout.decode(errors="replace").strip()
