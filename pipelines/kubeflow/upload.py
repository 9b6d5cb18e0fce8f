"""Putting a spec's local data and code where a cluster can read them."""

import os
from collections.abc import Sequence

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.database_url import with_variables, written_path
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.user_code import code_files
from shapeline.components.lib.core.wording import listed
from shapeline.components.lib.pretrained.files import files_in
from shapeline.components.lib.sources.images.columns import is_absolute
from shapeline.components.lib.sources.paths import locate, root_of
from shapeline.pipelines.graph.pods import launcher_root, root_location, steps_have_endpoint
from shapeline.pipelines.run_folder.fingerprints import source_files
from shapeline.pipelines.spec.images import named_images
from shapeline.pipelines.spec.model import Spec
from shapeline.pipelines.spec.sections import SOURCES

_SOURCE_AT = {source.path: name for name, source in SOURCES.items()}


def _is_reachable(spec: Spec, path: str) -> bool:
    return Location(path).is_remote or spec.kubeflow.is_on_a_volume(path)


def _paths_of(spec: Spec) -> list[tuple[str, str]]:
    """List each path in the spec, after its key."""
    paths = []

    def note(key: tuple[str, ...], path: str) -> str:
        paths.append((".".join(key), path))
        return path

    spec.relocated(note)
    return paths


def local_paths(spec: Spec) -> dict[str, list[str]]:
    """List, by key of the spec, the paths that are neither in object storage nor on one of the cluster's volumes."""
    found: dict[str, list[str]] = {}
    for key, path in _paths_of(spec):
        if not _is_reachable(spec, path):
            found.setdefault(key, []).append(path)
    database = with_variables(spec.reading.database or "", spec.kubeflow.env) if spec.queries() else ""
    if (file := written_path(database)) and not file.startswith("$") and not spec.kubeflow.is_on_a_volume(file):
        found["data.database"] = [file]
    return found


def _refuse_unreachable_store(spec: Spec, locations: Sequence[str]) -> None:
    addresses = [each for each in locations if each.startswith("minio://")]
    if addresses and not steps_have_endpoint(spec.kubeflow):
        raise SpecError(
            f"The steps would have to read {addresses[0]}, and are not told where that store is.",
            fix="give them AWS_ENDPOINT_URL in kubeflow.env, and its keys in kubeflow.secrets;\n"
            "docs/kubeflow.md has the recipe for a stock install",
        )


def staging_area(spec: Spec) -> Location | None:
    """Say where local files will go, if there are any. Refuse them if they are not there, or have nowhere to go."""
    _refuse_unreachable_store(spec, [*(path for _, path in _paths_of(spec)), spec.kubeflow.workspace or ""])
    if not (local := local_paths(spec)):
        return None
    if "data.database" in local:
        raise SpecError(
            f"A cluster cannot read the database in {local['data.database'][0]}.",
            fix="give its absolute path on one of kubeflow.volumes, or use a database server",
        )
    if unwritable := [SOURCES[name].key for name in spec.destinations() if SOURCES[name].key in local]:
        raise SpecError(
            "A cluster cannot write to this machine's files.",
            found="\n".join(f"{key}: {local[key][0]}" for key in unwritable),
            fix="give an s3:// or gs:// URI, or a path on one of kubeflow.volumes",
        )
    root = launcher_root(spec.kubeflow)
    if not (area := spec.kubeflow.staging or (root and (root_location(root) / "staged").uri)):
        raise SpecError(
            "A cluster cannot read this machine's files, and the spec names no place to upload them to.",
            found="\n".join(f"{key}: {path}" for key, paths in local.items() for path in paths),
            fix="set kubeflow.staging to a folder in object storage that both can reach, or give URIs,\n"
            "or give paths on one of kubeflow.volumes",
        )
    _refuse_unreachable_store(spec, [area])
    return Location(area)


def staged(spec: Spec, area: Location) -> Spec:
    """Upload what is only on this machine, and return the spec that names the copies."""
    local = local_paths(spec)

    def stage(key: tuple[str, ...], path: str) -> str:
        if path not in local.get(".".join(key), ()):
            return path
        images: list[Location] = []
        if key in _SOURCE_AT:
            named, files = root_of(path), source_files(spec, _SOURCE_AT[key])
            images = _images_to_upload(spec, _SOURCE_AT[key])
        elif key[0] == "features":
            named, files = Location(path), files_in(Location(path))
        else:
            named, files = Location(path), code_files(f"{path}:function")
        common_folder = Location(os.path.commonpath([file.parent.uri for file in (named, *images)]))
        folder = _upload(list(dict.fromkeys([*files, *images])), common_folder, area)
        # The copy of a glob's folder would be read with the images that are now in it, so the glob stays.
        copy = folder / (locate(path) if images else named).relative_to(common_folder)
        progress.say(f"{'.'.join(key)} is staged at {copy}.")
        return copy.uri

    return spec.relocated(stage)


def _images_to_upload(spec: Spec, name: str) -> list[Location]:
    """List the images that must be beside a table's copy. Those that are not there stay bad rows."""
    images = named_images(spec, name)
    if unreachable := [path for path, file in images if is_absolute(path) and not _is_reachable(spec, file.uri)]:
        raise SpecError(
            f"{SOURCES[name].key} names images by paths that only this machine has.",
            expected="paths relative to the table, which are uploaded with it",
            found=listed(unreachable),
            fix="make them relative, or give s3:// or gs:// URIs, or paths on one of kubeflow.volumes",
        )
    return [file for path, file in images if not is_absolute(path) and file.is_file()]


def _upload(files: Sequence[Location], common_folder: Location, area: Location) -> Location:
    """Copy files to a folder named for their content, so that no later submission changes what a run reads."""
    folder = area / digest([(file.relative_to(common_folder), file.sha256()) for file in files])[:20]
    present = set(folder.files())
    for file in files:
        # A copy of the wrong size was cut short.
        if (copy := folder / file.relative_to(common_folder)) not in present or copy.size() != file.size():
            file.copy_to(copy)
    return folder
