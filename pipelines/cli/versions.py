"""The commands for a folder that was pushed to: versions and rollback."""

from typing import Annotated

import typer

from .arguments import Verbose

Models = Annotated[str, typer.Argument(metavar="MODELS", help="A spec's push.to folder.")]


def versions(
    models: Models,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each version's whole lineage.")] = False,
    verbose: Verbose = False,
) -> None:
    """List the pushed versions, with each one's date, data, metrics and state."""
    from shapeline.pipelines.console.exits import exiting_on_error

    with exiting_on_error(verbose):
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.push.listing import list_versions
        from shapeline.pipelines.console.versions import versions_json, versions_table

        found = list_versions(Location(models))
        print(versions_json(found) if as_json else versions_table(found))


def rollback(
    models: Models,
    number: Annotated[int, typer.Argument(metavar="N", help="The version to serve again.")],
    verbose: Verbose = False,
) -> None:
    """Publish version N again under the next number, and withdraw the model that it replaces."""
    from shapeline.pipelines.console.exits import exiting_on_error

    with exiting_on_error(verbose):
        from shapeline.components.lib.core import progress
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.push.rollback import roll_back
        from shapeline.pipelines.console.plain import PlainDisplay

        with progress.listening(PlainDisplay()):
            roll_back(Location(models), number)
