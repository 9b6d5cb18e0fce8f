"""The `shapeline` command. Each command imports what it needs, so that `--help` answers at once."""

import json
from typing import Annotated

import typer

app = typer.Typer(
    help="From a data file to a validated, shape-checked AdaNet model. Start with `shapeline init`.",
    epilog="Exit status: 0; 2 for a fault in the call, spec or model; 3 for rejected data; 1 for a bug in Shapeline.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

SpecPath = Annotated[str, typer.Argument(metavar="SPEC", help="The spec's YAML file.")]
DataPath = Annotated[str, typer.Argument(metavar="DATA", help="A file, a quoted glob, a folder or a URI.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key of the spec: train.epochs=5. May be repeated."),
]
ReadingOverrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Say how to read the data, as a spec would: data.decimal=,"),
]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the libraries' logs, and errors' tracebacks.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shapeline {version('shapeline')}")
        raise typer.Exit


@app.callback()
def _top_level(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Typer needs a function to hang --version on."""


@app.command()
def init(
    data: DataPath,
    label: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The column to predict. May be repeated.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="SPEC", help="The file to write; by default stdout.")] = None,
    overrides: ReadingOverrides = None,
    verbose: Verbose = False,
) -> None:
    """Write a commented spec from the data."""
    from .exits import ending_plainly

    with ending_plainly(verbose):
        from .first_spec import write_first_spec
        from .spec_file import reading_options

        write_first_spec(data, label or [], out, reading_options(overrides or []))


@app.command()
def run(
    spec: SpecPath,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="The run's folder; by default runs/NAME.")] = None,
    overrides: Overrides = None,
    until: Annotated[str | None, typer.Option(metavar="STEP", help="The last step to run.")] = None,
    runner: Annotated[str, typer.Option(metavar="local|docker", help="In this process, or in containers.")] = "local",
    verbose: Verbose = False,
) -> None:
    """Run a spec, reusing unchanged steps and resuming a stopped run."""
    from .exits import ending_plainly

    with ending_plainly(verbose, when_stopped="Finished steps are kept: run the same command to resume."):
        from ..components.core.storage import Location
        from .run_folder import RunFolder
        from .runs import Run
        from .spec_file import load_spec
        from .summary import closing_summary
        from .terminal import watching
        from .watcher import printable

        loaded = load_spec(spec, overrides or [])
        folder = Location(out or f"runs/{loaded.slug}")
        with watching() as watcher:
            record = Run(loaded, RunFolder(folder), until, runner, watcher).complete()
            watcher.say("")
        print(printable(closing_summary(record, folder)))


@app.command()
def predict(
    run_folder: Annotated[str, typer.Argument(metavar="DIR", help="A run's folder, or its model folder.")],
    data: DataPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="The CSV file to write.")],
    overrides: ReadingOverrides = None,
    verbose: Verbose = False,
) -> None:
    """Predict raw rows, in their order, into a CSV file."""
    from .exits import ending_plainly

    with ending_plainly(verbose):
        from .prediction import predict_file

        predict_file(run_folder, data, out, overrides or [])


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="Any data that Shapeline reads, TFRecords included.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    overrides: ReadingOverrides = None,
    verbose: Verbose = False,
) -> None:
    """Show the rows, and each feature's dtype, shape and gaps."""
    from .exits import ending_plainly

    with ending_plainly(verbose):
        from .inspection import show_description
        from .spec_file import reading_options

        show_description(path, reading_options(overrides or []), as_json)


@app.command(name="compile")
def compile_spec(
    spec: SpecPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="The YAML file to write.")],
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Compile a spec to a pipeline file for Kubeflow."""
    from .exits import ending_plainly

    with ending_plainly(verbose):
        from .compilation import write_pipeline
        from .spec_file import load_spec

        write_pipeline(load_spec(spec, overrides or []), out)


@app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def step(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The step. `shapeline step NAME --help` lists its flags.")
    ],
) -> None:
    """Run one step, with plain path flags.

    The steps are ingest, compute_statistics, infer_schema, validate_data, write_tfrecords, train, search and evaluate.
    """
    from .exits import ending_plainly

    with ending_plainly(verbose=not {"--verbose", "-v"}.isdisjoint(context.args)):
        from .step_command import run_step

        print(json.dumps(run_step(name.replace("-", "_"), context.args)))


@app.command()
def doctor(verbose: Verbose = False) -> None:
    """Show versions, platform and GPUs, and say what is missing."""
    from .exits import ending_plainly

    with ending_plainly(verbose):
        from .doctor import examine

        examine()


def main() -> None:
    app(prog_name="shapeline")
