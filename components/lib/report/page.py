"""report.html: one file with no script and no link to anything else."""

import functools
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np

from shapeline.components.lib.artifacts.findings import FindingsIndex
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.artifacts.manifest import Manifest
from shapeline.components.lib.artifacts.metrics import METRIC_INFO, Diagnostics, Metrics
from shapeline.components.lib.artifacts.model_card import MemberCard, ModelCard
from shapeline.components.lib.artifacts.predictions import Scoring
from shapeline.components.lib.artifacts.profile import Profile
from shapeline.components.lib.artifacts.table import TableIndex
from shapeline.components.lib.core.contract import Contract, format_shape
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.core.wording import counted, duration
from shapeline.components.lib.tasks import TASKS, task_of

from . import charts, numbers
from .effect_chart import STYLES, effect_chart
from .feature_table import feature_rows
from .headline import caveats, forecast_summary, headline
from .run_outputs import RunOutputs, read_if_complete, without_private_values


def write_report(
    out: Location,
    name: str,
    *,
    table: Location | None = None,
    statistics: Location | None = None,
    schema: Location | None = None,
    findings: Location | None = None,
    records: Location | None = None,
    model: Location | None = None,
    evaluation: Location | None = None,
    predictions: Location | None = None,
    timings: Mapping[str, float] | None = None,
    failure: str = "",
) -> None:
    """Report on the artifacts that are complete. `timings` is seconds by step; `failure` is why the run stopped."""
    found = read_if_complete(FindingsIndex, findings)
    if findings is not None and found and found.is_of_new_data:
        # The findings of new data carry the model's inputs, and the statistics that were compared.
        schema, statistics = findings, findings / "statistics"
    run = RunOutputs(
        table=read_if_complete(TableIndex, table),
        profile=read_if_complete(Profile, statistics),
        contract=read_if_complete(Contract, schema),
        findings=found,
        manifest=read_if_complete(Manifest, records),
        card=read_if_complete(ModelCard, model),
        board=read_if_complete(Leaderboard, model),
        metrics=read_if_complete(Metrics, evaluation),
        diagnostics=read_if_complete(Diagnostics, evaluation),
        scoring=read_if_complete(Scoring, predictions),
    )
    run = without_private_values(run)
    page = _templates().get_template("report.html")
    text = page.render(
        vars(run),
        name=name,
        headline=headline(run, failure),
        caveats=caveats(run),
        features=feature_rows(run),
        rows_read=run.rows_read,
        timings=timings or {},
        failure=failure,
    )
    # A file name that is not UTF-8 reaches us with surrogates in it.
    out.write_bytes(text.encode(errors="replace"))


def _weight_size(member: MemberCard) -> float:
    """Give a scalar mixture weight as it is, and the mean magnitude of a vector's or of a matrix's rows."""
    weight = np.array(member.weight)
    return float(np.abs(weight).sum() / len(weight) if weight.ndim else weight)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number=numbers.number,
        decimals=numbers.decimals,
        whole=numbers.count,
        counted=counted,
        percent=numbers.percent,
        metric=numbers.metric,
        change=numbers.change,
        duration=duration,
        clipped=numbers.clipped,
        shape=format_shape,
        weight_size=_weight_size,
    )
    templates.globals.update(
        charts=charts,
        effect_chart=effect_chart,
        effect_styles=STYLES,
        forecast_summary=forecast_summary,
        metric_info=METRIC_INFO,
        task_of=task_of,
        tasks=TASKS,
    )
    return templates
