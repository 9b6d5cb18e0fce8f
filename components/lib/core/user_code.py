"""References to the user's own Python, written `file.py:function`."""

import ast
import atexit
import hashlib
import shutil
import sys
import tempfile
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from .errors import ModelError, SpecError, suggestion
from .storage import Location


def split_reference(reference: str) -> tuple[str, str]:
    file, _, function = reference.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError("write it as file.py:function")
    return file, function


def _checked(reference: str) -> str:
    split_reference(reference)
    return reference


UserCode = Annotated[str, AfterValidator(_checked)]


def code_files(reference: str) -> list[Location]:
    """List the referenced file, then the modules beside it that it imports, however indirectly."""
    main = Location(split_reference(reference)[0])
    if not main.is_file():
        raise SpecError(f"The file of {reference} is not there.", fix="give its path relative to the spec")
    files = [main]
    for file in files:
        try:
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
        except SyntaxError:
            continue  # load_function reports it, with its line
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
        for top in sorted({name.partition(".")[0] for name in names}):
            package = main.parent / top
            found = package.files() if (package / "__init__.py").is_file() else (main.parent / f"{top}.py").files()
            files.extend(each for each in found if each.name.endswith(".py") and each not in files)
    return files


def code_digest(reference: str) -> str:
    """Hash the function's name and the content of its files, but not their paths."""
    parts = [split_reference(reference)[1], *(file.sha256() for file in code_files(reference))]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def code_hashes(reference: str) -> dict[str, str]:
    """Give the SHA-256 of each of a reference's files, by its path from the referenced file's folder."""
    files = code_files(reference)
    return {file.relative_to(files[0].parent): file.sha256() for file in files}


def describe_failure(error: BaseException, reference: str) -> str:
    """Say what the user's code raised, and on which of its own lines."""
    name = Location(split_reference(reference)[0]).name
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == name]
    place = f" at {name}, line {frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}: {str(error).strip()}"


def _forget_earlier_imports(files: list[Location], root: Location, folder: Path) -> None:
    """Let the files be imported from the folder, as they are now and not as an earlier run in this process saw them."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    paths = {str(folder / file.relative_to(root)) for file in files}
    for name in {
        file.relative_to(root).removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files
    }:
        if getattr(sys.modules.get(name), "__file__", None) in paths:
            del sys.modules[name]


def load_function(reference: str) -> Callable[..., Any]:
    """Run the referenced file, which may import the modules beside it, and return the function."""
    main, *others = code_files(reference)
    module_name = f"shapeline_user_{code_digest(reference)[:16]}"
    if module_name not in sys.modules:
        folder = Path(main.parent.uri)
        if main.is_remote:
            folder = Path(tempfile.mkdtemp(prefix="shapeline-code-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            for file in (main, *others):
                file.copy_to(Location(folder / file.relative_to(main.parent)))
        if others:
            _forget_earlier_imports(others, main.parent, folder)
        source = main.read_bytes()
        module = types.ModuleType(module_name)
        module.__file__ = str(folder / main.name)
        sys.modules[module_name] = module
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except Exception as error:
            del sys.modules[module_name]
            found = describe_failure(error, reference)
            raise ModelError(f"{main.name} failed to load.", found=found, fix="correct the file") from error
    functions = {name: value for name, value in vars(sys.modules[module_name]).items() if callable(value)}
    wanted = split_reference(reference)[1]
    if wanted not in functions:
        raise SpecError(f"{main.name} has no function {wanted!r}.", fix=suggestion(wanted, functions))
    return functions[wanted]
