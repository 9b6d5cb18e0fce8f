"""The arguments that several commands share."""

from typing import Annotated

import typer

SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="The spec's YAML file.")]
DataPath = Annotated[str, typer.Argument(metavar="DATA", help="A file, a quoted glob, a folder or a URI.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A run's folder, its model/, or a push.to folder.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec: train.epochs=5. May be repeated."),
]
ReadingOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Say how to read the data, as a spec would: data.decimal=,"),
]
Verbose = Annotated[
    bool, typer.Option("--verbose", "-v", help="Show every message, table and metric, library logs and tracebacks.")
]
