"""What a run's containers can access: the run's folder, the files that the spec names, and a network if needed."""

import os
from pathlib import Path

from docker.types import Mount

from shapeline.components.lib.core.database_url import database_file, variables_in, with_variables
from shapeline.components.lib.core.storage import PROJECT_VARIABLE, Location, project_folder
from shapeline.components.lib.core.user_code import code_files
from shapeline.components.lib.pretrained.files import files_in, is_hub_name
from shapeline.components.lib.sources.paths import root_of
from shapeline.pipelines.console.events import EVENTS_VARIABLE
from shapeline.pipelines.run_folder.fingerprints import source_files
from shapeline.pipelines.spec.images import image_folders
from shapeline.pipelines.spec.model import Spec

_STORAGE_VARIABLES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_HOST", "NO_GCE_CHECK")
_HUB_VARIABLES = ("HF_HUB_", "HF_TOKEN", "HF_ENDPOINT")
_CREDENTIAL_FOLDERS = (".aws", ".config/gcloud")
_HOME_IN_IMAGE = "/tmp"


def _paths_read(spec: Spec) -> set[str]:
    paths = set()
    for name, source in spec.source_paths().items():
        if not Location(source).is_remote:
            root = root_of(source).uri
            paths.add(root)
            # A link in a mounted folder leads nowhere unless its target is mounted too.
            if os.path.isdir(root):
                files = [file.uri for file in source_files(spec, name)]
                paths.update(file for file in files if not file.startswith(root + os.sep))
                paths.update(target for file in files if (target := os.path.realpath(file)) != file)
                paths.add(os.path.realpath(root))
    for folder in map(Location, spec.encoder_folders().values()):
        if not folder.is_remote:
            paths.update([folder.uri, *(os.path.realpath(file.uri) for file in files_in(folder))])
    # The user's code may read files beside it.
    paths.update(main.parent.uri for each in spec.user_code() if not (main := code_files(each)[0]).is_remote)
    return paths


def _folders_written(spec: Spec, out: Location) -> set[str]:
    """List them, and make those that are not there: the engine would make them for root."""
    places = {name: Location(place) for name, place in spec.destinations().items()}
    if spec.predict:
        from shapeline.components.lib.scoring.target import file_of_job

        # A file is written beside its place and then renamed, which a mount of the file alone would not allow.
        file = file_of_job(places["predict_out"], spec.predict.format)
        places |= {"predict_out": file.parent, "through_links": file.resolved().parent}
    folders = {folder.uri for folder in (out, *places.values()) if not folder.is_remote}
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    return folders


def _hub_cache() -> str:
    """Find this machine's Hugging Face cache as its client would, which need not be installed here, and make it."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    home = os.environ.get("HF_HOME", f"{caches}/huggingface")
    folder = os.path.abspath(os.path.expanduser(os.environ.get("HF_HUB_CACHE", f"{home}/hub")))
    os.makedirs(folder, exist_ok=True)
    return folder


def _mounts(read: set[str], written: set[str]) -> list[Mount]:
    uncovered = [path for path in read - written if (read | written).isdisjoint(map(str, Path(path).parents))]
    return [Mount(path, path, "bind", read_only=path not in written) for path in sorted([*uncovered, *written])]


def _database_folders(url: str) -> set[str]:
    """Give the folder of a database that is a file. SQLite keeps recent rows, and even a reader's locks, beside it."""
    file = database_file(with_variables(url, os.environ))
    if not file or not os.path.isfile(file):
        return set()
    return {os.path.dirname(path) for path in (file, os.path.realpath(file))}


def container_options(spec: Spec, out: Location, is_rootless: bool, database: str = "") -> dict[str, object]:
    """Give the options of `docker run`. Every path is the same inside as outside.

    `database` is given only for a query's container, so that no other has its password.
    """
    images = image_folders(spec)
    encoders = spec.encoders().values()
    places = (out.uri, *spec.parameters().values(), *spec.user_code(), *images, *encoders)
    uses_storage, uses_hub = any("://" in each for each in places), any(map(is_hub_name, encoders))
    passed = ("SHAPELINE_VERBOSE", *(_STORAGE_VARIABLES if uses_storage else ()), *(_HUB_VARIABLES if uses_hub else ()))
    environment = {name: value for name, value in os.environ.items() if name.startswith(passed)}
    if database:
        named = variables_in(database)
        environment |= {name: value for name, value in os.environ.items() if name in named or name.startswith("PG")}
    named_files = {value for value in environment.values() if os.path.isabs(value) and os.path.isfile(value)}
    written = _folders_written(spec, out) | _database_folders(database)
    if uses_hub:
        environment["HF_HUB_CACHE"] = _hub_cache()
        written.add(environment["HF_HUB_CACHE"])
    mounts = _mounts(_paths_read(spec) | named_files | {each for each in images if "://" not in each}, written)
    for folder in _CREDENTIAL_FOLDERS if uses_storage else ():
        if (Path.home() / folder).is_dir():
            mounts.append(Mount(f"{_HOME_IN_IMAGE}/{folder}", str(Path.home() / folder), "bind", read_only=True))
    if any(mount["Target"] == _HOME_IN_IMAGE for mount in mounts):
        environment |= {"HOME": "/work", "TMPDIR": "/work"}
    needs_network = uses_storage or uses_hub or database or spec.beam.options or spec.user_code()
    return {
        "mounts": mounts,
        "environment": environment | {EVENTS_VARIABLE: "json", PROJECT_VARIABLE: project_folder()},
        # The results must belong to whoever started the run. A rootless engine maps its own root to that user.
        "user": "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
        "network_mode": "host" if needs_network else "none",
        # Under SELinux the alternative is to relabel the user's own files.
        "security_opt": ["label=disable"],
    }
