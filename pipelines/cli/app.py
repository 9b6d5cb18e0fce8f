"""The `shapeline` command. Each command imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import io
import json
import re
import sys
from typing import Annotated

import typer

from shapeline.components.api.catalog import MAIN_STEPS
from shapeline.components.lib.core.process import raise_gc_threshold
from shapeline.pipelines.console.exits import exiting_on_error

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
Models = Annotated[str, typer.Argument(metavar="MODELS", help="A spec's push.to folder.")]
Host = Annotated[str, typer.Option(metavar="URL", help="The address of Kubeflow Pipelines.")]
Namespace = Annotated[str | None, typer.Option(metavar="NAME", help="Yours, on a multi-user Kubeflow.")]
Token = Annotated[
    str,
    typer.Option(
        metavar="TEXT",
        envvar="SHAPELINE_TOKEN",
        show_envvar=False,
        help="A bearer token. SHAPELINE_TOKEN gives it without showing it in the list of processes.",
    ),
]

app = typer.Typer(
    help="From a data file to a validated, shape-checked AdaNet model. Start with `shapeline init`.",
    epilog="Exit status: 0; 2 for an error in the call, spec or model; 3 for rejected data; 1 for a bug in Shapeline.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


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
    with exiting_on_error(verbose):
        from shapeline.pipelines.spec.load import reading_options

        from .init import write_first_spec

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
    with exiting_on_error(verbose, when_stopped="Finished steps are kept: run the same command to resume."):
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.lib.core.wording import printable
        from shapeline.pipelines.console.display import open_display
        from shapeline.pipelines.console.summary import closing_summary
        from shapeline.pipelines.runners.run import Run
        from shapeline.pipelines.spec.load import load_spec

        loaded = load_spec(spec, overrides or [])
        folder = Location(out or "runs/" + ("-".join(re.findall(r"\w+", loaded.name)) or loaded.slug))
        with open_display() as display:
            record = Run(loaded, folder, until, runner, display).complete()
            display.say("")
        print(printable(closing_summary(record, folder)))


@app.command()
def predict(
    model: ModelPath,
    data: DataPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write: CSV, or else .parquet or .jsonl.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy, as it is written, such as an id. May be repeated."),
    ] = None,
    allow_bad_rows: Annotated[
        bool, typer.Option("--allow-bad-rows", help="Give a row that cannot be read a blank prediction and a reason.")
    ] = False,
    explain: Annotated[
        int, typer.Option(metavar="N", min=0, help="Add each row's N strongest features and their contributions.")
    ] = 0,
    explain_output: Annotated[
        str | None, typer.Option(metavar="NAME", help="The class, label or target to explain, if not the default.")
    ] = None,
    overrides: ReadingOverrides = None,
    verbose: Verbose = False,
) -> None:
    """Predict raw rows, in their order, and warn if they differ from the training data."""
    with exiting_on_error(verbose):
        from .scoring import predict_file

        predict_file(model, data, out, overrides or [], keep or [], allow_bad_rows, explain, explain_output)


@app.command()
def serve(
    model: ModelPath,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8501,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="0.0.0.0 lets other machines call.")] = "127.0.0.1",
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="In the URL; by default the spec's.")
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Serve predictions and explanations over HTTP, following a push.to folder's versions."""
    with exiting_on_error(verbose):
        from shapeline.pipelines.serving.server import serve

        serve(model, host, port, name)


@app.command()
def evaluate(
    model: ModelPath,
    data: DataPath,
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for metrics.json and report.html.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A key of `evaluate`, or of `data` on how to read it."),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Score an existing model on new labelled data."""
    with exiting_on_error(verbose):
        from .scoring import evaluate_file

        evaluate_file(model, data, out, overrides or [])


@app.command()
def validate(
    model: ModelPath,
    data: DataPath,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="A folder for the report, the findings and the bad rows.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Set a key of data, validation or features: features.temp.on_anomaly=warn",
        ),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Check new data against what a model trained on. It needs no label."""
    with exiting_on_error(verbose):
        from .validate import validate_file

        validate_file(model, data, out, overrides or [])


@app.command()
def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help="Any data that Shapeline reads, TFRecords included.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    overrides: ReadingOverrides = None,
    verbose: Verbose = False,
) -> None:
    """Show the rows, and each feature's dtype, shape and missing values."""
    with exiting_on_error(verbose):
        from shapeline.pipelines.spec.load import reading_options

        from .inspect import show_description

        show_description(path, reading_options(overrides or []), as_json)


@app.command()
def versions(
    models: Models,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with each version's whole lineage.")] = False,
    verbose: Verbose = False,
) -> None:
    """List the pushed versions, with each one's date, data, metrics and state."""
    with exiting_on_error(verbose):
        from .versions import show_versions

        show_versions(models, as_json)


@app.command()
def rollback(
    models: Models,
    number: Annotated[int, typer.Argument(metavar="N", help="The version to serve again.")],
    verbose: Verbose = False,
) -> None:
    """Publish version N again under the next number, and withdraw the model that it replaces."""
    with exiting_on_error(verbose):
        from shapeline.components.lib.core import progress
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.push.commands import roll_back
        from shapeline.pipelines.console.display import PlainDisplay
        from shapeline.pipelines.tracking.track import track_rollback

        with progress.listening(PlainDisplay()):
            roll_back(Location(models), number)
            track_rollback(Location(models), number)


@app.command(name="compile")
def compile_spec(
    spec: SpecPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="The YAML file to write.")],
    target: Annotated[str, typer.Option(metavar="kubeflow|vertex", help="What will run it.")] = "kubeflow",
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Compile a spec to a pipeline file for Kubeflow or Vertex AI."""
    with exiting_on_error(verbose):
        from shapeline.pipelines.kubeflow.compile import write_pipeline
        from shapeline.pipelines.spec.load import load_spec

        write_pipeline(load_spec(spec, overrides or []), out, target)


@app.command()
def submit(
    spec: SpecPath,
    host: Host,
    namespace: Namespace = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="By default the spec's name.")] = None,
    token: Token = "",
    wait: Annotated[
        bool, typer.Option("--wait", help="Show each step's state and the results, and fail if the run does.")
    ] = False,
    upload: Annotated[bool, typer.Option("--upload", help="Store a pipeline version in place of a run.")] = False,
    schedule: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Set the spec's recurring run: an interval such as 6h, or a cron line."),
    ] = None,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Start a run on Kubeflow, uploading local data and code first."""
    with exiting_on_error(verbose, when_stopped="A run that has started goes on: end it in Kubeflow's UI."):
        from shapeline.components.lib.core import progress
        from shapeline.pipelines.console.display import PlainDisplay
        from shapeline.pipelines.kubeflow.client import Cluster
        from shapeline.pipelines.kubeflow.submit import Request, submit
        from shapeline.pipelines.spec.load import load_spec

        loaded, cluster = load_spec(spec, overrides or []), Cluster(host, namespace, token.strip())
        with progress.listening(PlainDisplay()):
            submit(loaded, cluster, Request(experiment, wait, upload, schedule), lambda page: print(page, flush=True))


@app.command()
def fetch(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID", help="The id that ends the address of the run's page.")],
    host: Host,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder, or that of an earlier run.")],
    namespace: Namespace = None,
    token: Token = "",
    root: Annotated[
        str | None,
        typer.Option(metavar="URI", help="The pipeline root, if the run names none and the cluster's is not stock."),
    ] = None,
    records: Annotated[bool, typer.Option("--records", help="Also copy the TFRecords of a run that trains.")] = False,
    verbose: Verbose = False,
) -> None:
    """Bring a Kubeflow run's results into a folder like that of a local run."""
    with exiting_on_error(verbose):
        from shapeline.components.lib.core import progress
        from shapeline.components.lib.core.storage import Location
        from shapeline.components.lib.core.wording import printable
        from shapeline.pipelines.console.display import PlainDisplay
        from shapeline.pipelines.kubeflow.client import Cluster
        from shapeline.pipelines.kubeflow.fetch import fetch

        with progress.listening(PlainDisplay()):
            print(printable(fetch(Cluster(host, namespace, token.strip()), run_id, Location(out), root, records)))


@app.command(
    help=f"Run one step, with plain path flags.\n\nThe steps are {', '.join(MAIN_STEPS[:-1])} and {MAIN_STEPS[-1]}.",
    context_settings={"allow_extra_args": True, "allow_interspersed_args": False},
)
def step(
    context: typer.Context,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The step. `shapeline step NAME --help` lists its flags.")
    ],
) -> None:
    with exiting_on_error(verbose=not {"--verbose", "-v"}.isdisjoint(context.args)):
        from shapeline.components.lib.core.progress import listening
        from shapeline.pipelines.console.display import PlainDisplay
        from shapeline.pipelines.console.events import EventWriter, events_wanted
        from shapeline.pipelines.runners.step_command import run_step

        display = EventWriter() if events_wanted() else PlainDisplay(verbose=True)
        with listening(display):
            outputs = run_step(name.replace("-", "_"), context.args)
        if isinstance(display, PlainDisplay):
            display.flush()
            print(json.dumps(outputs))


@app.command()
def doctor(verbose: Verbose = False) -> None:
    """Show versions, platform and GPUs, and say what is missing."""
    with exiting_on_error(verbose):
        from .doctor import show_installation

        show_installation()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    raise_gc_threshold()
    atexit.register(gc.freeze)
    app(prog_name="shapeline")
