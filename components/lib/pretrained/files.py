"""An encoder's files, from a folder or from the Hugging Face Hub: fetching them, and pinning them for a feature.

Only a hub name makes this contact a host.
"""

import importlib.util
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from shapeline.components.lib.core.contract import Encoder, Feature, Kind, format_shape
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.hashing import digest
from shapeline.components.lib.core.storage import Location

from .config import PROMPTS_FILE, TextConfig, read_config

CONFIGURATION = (
    "config.json", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json",
    "modules.json", "sentence_bert_config.json", "1_Pooling/config.json", PROMPTS_FILE,
)  # fmt: skip
WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
EVERYTHING = CONFIGURATION + WEIGHTS

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)
_EXTRA = ("keras_hub", "huggingface_hub", "safetensors")


def is_hub_name(source: str) -> bool:
    """Tell `name` or `owner/name`, with any `@revision`, from a folder. The spec marks a folder of such a name."""
    return bool(_HUB_NAME.fullmatch(source))


def require_extra() -> None:
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        raise SpecError(
            "A pretrained encoder needs Shapeline's `pretrained` extra, which is not installed.",
            found=f"no {', '.join(missing)}",
            fix='pip install ".[pretrained]" in the checkout; for an image, make images EXTRA=pretrained',
        )


def files_in(folder: Location, patterns: Sequence[str] = EVERYTHING) -> list[Location]:
    """List the files that are needed. The folder may also hold the same weights in other formats."""
    if not (folder / "config.json").is_file():
        raise SpecError(
            f"There is no pretrained encoder in {folder}.",
            expected="a folder with config.json and model.safetensors, or a hub name written as owner/name",
            found="no config.json" if folder.is_folder() else "no such folder",
            fix="check `pretrained` in the spec; a folder is relative to the spec",
        )
    return [file for file in folder.files() if any(fnmatch(file.relative_to(folder), each) for each in patterns)]


def content_digest(folder: Location) -> str:
    """Hash the files that decide the embeddings. Stored contracts hold this, and embeddings are shared by it."""
    files = [file for file in files_in(folder) if file.name != PROMPTS_FILE or _has_default_prompt(file)]
    return digest([(file.relative_to(folder), file.xxh128()) for file in files])


def _has_default_prompt(file: Location) -> bool:
    return bool(re.search(rb'"default_prompt_name"\s*:\s*"', file.read_bytes()))


def _download(source: str, patterns: Sequence[str]) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    name, _, revision = source.partition("@")
    at_revision = f" --revision {revision}" if revision else ""
    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision or None, allow_patterns=list(patterns)))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise SpecError(
            f"The Hugging Face Hub has no model {source!r} that you may read.",
            fix=f"check the name, and set HF_TOKEN for a private or gated model; write a folder as ./{source}",
        ) from error
    # The client lets errors of its own HTTP library through, which share no base with the others.
    except Exception as error:
        raise SpecError(
            f"{source!r} is not in the Hugging Face cache, and could not be downloaded.",
            found=str(error.__cause__ or error).strip().partition("\n")[0],
            fix=f"check the name and the network, or run `hf download {name}{at_revision} --local-dir FOLDER`\n"
            "elsewhere and set `pretrained: ./FOLDER`",
        ) from error


@contextmanager
def local_folder(source: str, patterns: Sequence[str] = EVERYTHING) -> Iterator[Path]:
    """Yield a local folder with an encoder's files. For a hub name, the folder's name is the commit."""
    if is_hub_name(source):
        yield _download(source, patterns)
        return
    folder = Location(source)
    files = files_in(folder, patterns)
    if not folder.is_remote:
        yield Path(folder.uri)
        return
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        for file in files:
            file.copy_to(Location(scratch) / file.relative_to(folder))
        yield Path(scratch)


def kind_read_by(name: str, source: str, declared: Kind | None) -> Kind:
    """Say whether a feature's encoder reads text or images. Only its configuration is fetched."""
    require_extra()
    with local_folder(source, CONFIGURATION) as folder:
        kind: Kind = "text" if isinstance(read_config(folder, source), TextConfig) else "image"
    if declared not in (None, kind):
        raise SpecError(
            f"Feature {name!r} has the kind {declared}, and {source} is an encoder for the kind {kind}.",
            fix=f"change features.{name}.pretrained",
        )
    return kind


def _check_feature(feature: Feature, kind: Kind, source: str) -> None:
    name, fix = feature.name, f"change or remove features.{feature.name}.pretrained"
    if kind == "text":
        fits, needs = feature.is_textual and not feature.shape, "one string in each row"
    else:
        has_pixels = len(feature.shape) in (2, 3) and feature.shape[2:] in ((), (1,), (3,)) and not feature.is_ragged
        fits = feature.encoded_image or (has_pixels and feature.dtype == "uint8")
        needs = "image files, or uint8 pixels of a fixed shape [height, width] or [height, width, 1 or 3]"
        if feature.is_textual:
            fix = f"if it holds paths of image files, set features.{name}.kind: image; otherwise {fix}"
        elif has_pixels:
            fix = f"if its values are whole and run from 0 to 255, set features.{name}.dtype: uint8"
    if not fits:
        raise SpecError(
            f"Feature {name!r} cannot be read by {source}, an encoder for the kind {kind}.",
            expected=needs,
            found="image files" if feature.encoded_image else f"{feature.dtype} of shape {format_shape(feature.shape)}",
            fix=fix,
        )


def with_encoder(feature: Feature, source: str, declared: Kind | None) -> Feature:
    """Set a feature's kind to what its encoder reads, and pin the encoder's revision and digest."""
    kind = kind_read_by(feature.name, source, declared)
    _check_feature(feature, kind, source)
    with local_folder(source) as folder:
        if not files_in(Location(folder), WEIGHTS):
            raise SpecError(
                f"The pretrained encoder {source} has no model.safetensors.",
                fix="choose one that has, or save it again with Transformers' save_pretrained",
            )
        pinned = f"{source.partition('@')[0]}@{folder.name}" if is_hub_name(source) else Location(source).uri
        encoder = Encoder(source=pinned, digest=content_digest(Location(folder)))
    return feature.model_copy(update={"kind": kind, "pretrained": encoder})
