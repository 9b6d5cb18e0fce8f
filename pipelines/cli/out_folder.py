"""The check of `--out`, for the commands that write a folder of results."""

from collections.abc import Callable, Sequence

from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.target import refuse_as_output
from shapeline.components.lib.sources.registry import files_of


def check_out_folder(
    out: Location, data: str, command: str, results: Sequence[str], is_own_result: Callable[[str], bool]
) -> None:
    """Refuse a folder in which the results would be read as data, or replace anything but the command's own."""
    if out.is_file():
        problem = "is a file"
    elif read := [name for name in results if (out / name).is_file() and out / name in files_of(data)]:
        problem = f"holds the {read[0]} that is being read"
    elif foreign := [name for name in results if (out / name).exists() and not is_own_result(name)]:
        problem = f"already holds {foreign[0]}, which `shapeline {command}` did not write"
    else:
        for name in results:
            refuse_as_output(out / name, data)
        return
    raise SpecError(f"Cannot write the results to {out}: it {problem}.", fix="give --out a folder of its own")
