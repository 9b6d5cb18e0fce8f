"""The report as headless Chromium lays it out, inside an iframe's srcdoc as Kubeflow shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from shapeline.components.evaluate.assessment import assess
from shapeline.components.evaluate.settings import EvaluationSettings
from shapeline.components.lib.artifacts.findings import Anomaly, FindingsIndex, Shift
from shapeline.components.lib.artifacts.leaderboard import Leaderboard, LeaderboardEntry, Round
from shapeline.components.lib.artifacts.manifest import Manifest, Shard
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import Decision, History, Intervals
from shapeline.components.lib.artifacts.profile import Bucket, FeatureProfile, Profile, SplitProfile, TopValue
from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.faults import Fault, FaultExample, Place
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.report import numbers
from shapeline.components.lib.report.page import write_report
from shapeline.components.lib.report.svg import Axis

pytestmark = pytest.mark.slow

SCRIPT = "<script>a</script>"
BREAKOUT = '"><img src=x onerror=a>'
FORMULA = "=1+1"
ARTIFACTS = ("table", "statistics", "schema", "findings", "records", "model", "evaluation")
WIDTHS = (360, 1200)

MEASURE = """
onload = () => {
  const seen = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
    const height = page.documentElement.scrollHeight, visible = page.body.innerText;
    all("nav label").at(-1)?.click();
    const last = all("section").at(-1).getBoundingClientRect();
    all("details").forEach((details) => (details.open = true));
    seen[frame.id] = {
      height, visible,
      text: page.body.textContent,
      reachedLast: last.top < frame.contentWindow.innerHeight && last.bottom > 0,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      sections: all("section").map((section) => section.id),
      pictures: all("svg").filter((svg) => svg.getBoundingClientRect().height > 20).map((svg) => svg.ariaLabel),
      active: all("script, img, link, iframe, a, [src], [href], [onerror]").length,
    };
  }
  document.body.textContent = JSON.stringify(seen);
};
"""


def write_data_artifacts(folder, contract, **findings):
    contract.write(folder)
    numeric = FeatureProfile(
        count=75, missing=25, mean=1.5, std=1, min=0, median=1, max=4,
        histogram=[Bucket(low=low, high=low + 1, count=count) for low, count in enumerate((30, 25, 15, 5))],
    )  # fmt: skip
    words = FeatureProfile(
        count=100, missing=0, unique=3, top_values=[TopValue(value=v, count=33) for v in (SCRIPT, FORMULA, "w" * 900)]
    )
    features = {feature.name: words if feature.is_textual else numeric for feature in contract.features}
    split = SplitProfile(rows=100, features=features)
    Profile(tfdv_ran=True, splits={"train": split, "test": split}).write(folder)
    passed = {"verdict": "passed", "summary": "Every row passed.", "rows_rejected": {}, "tfdv_ran": True}
    skew = [Shift(feature=feature.name, split="test", divergence=0.01, threshold=0.1) for feature in contract.features]
    FindingsIndex(rows_read={"train": 100, "test": 100}, skew=skew, **passed | findings).write(folder)


def write_model_artifacts(folder, model, **settings):
    write_data_artifacts(folder, model.card.contract)
    model.card.write(folder)
    history = model.card.members[0].history
    entries = [
        LeaderboardEntry(
            name="half", iteration=0, outcome="won", reason="first", complexity=1, loss=0.6, history=history
        ),
        LeaderboardEntry(
            name="twice", iteration=1, outcome="won", reason="lowest", complexity=2, loss=0.7, history=history
        ),
        LeaderboardEntry(name=BREAKOUT, iteration=1, outcome="failed", reason=SCRIPT, complexity=2, loss=float("nan")),
    ]
    rounds = [
        Round(iteration=0, weights={"half": 1.0}, loss=0.6, penalty=0, seconds=1),
        Round(iteration=1, weights={"half": 1.0, "twice": 0.25}, loss=0.5, penalty=0.01, seconds=1),
    ]
    Leaderboard(entries=entries, rounds=rounds, held_out_rows=50).write(folder)
    for result in assess(model, [model.draw(600)[0]], "test", EvaluationSettings(**settings)):
        result.write(folder)


def report(folder, name="run", **arguments):
    write_report(folder / "report.html", name, **dict.fromkeys(ARTIFACTS, folder), **arguments)
    return (folder / "report.html").read_text()


@pytest.fixture(scope="module")
def pages(linear_model, tmp_path_factory):
    random = np.random.default_rng(0)
    models = {
        "hostile": linear_model("binary", [[0, 2], [0, 1]], names=[SCRIPT, BREAKOUT], classes=[FORMULA, SCRIPT]),
        "wide": linear_model("regression", random.normal(size=(1000, 1)) ** 5),
        "classes": linear_model("multiclass", 3 * random.normal(size=(8, 93))),
        "multilabel": linear_model("multilabel", [[1, 2, 0], [0, 1, 3]], names=["x", "long" * 100]),
    }
    models["hostile"].card.decision = Decision(positive_class=SCRIPT, threshold=0.4, goal={"threshold": 0.4})
    models["wide"].card.intervals = Intervals(level=0.9, margins=[1.7], held_out_rows=50)
    written = {}
    for name, model in models.items():
        folder = Location(tmp_path_factory.mktemp(name))
        write_model_artifacts(folder, model)
        written[name] = report(folder, BREAKOUT, timings={"ingest": 1.5, "search": 125})

    folder = Location(tmp_path_factory.mktemp("stopped"))
    sighting = FaultExample(place=Place(file="train.csv", row=1312), found=BREAKOUT)
    fault = Fault(
        column=SCRIPT, problem="is not a number", expected="a number", fix="mend it", rows=7, examples=[sighting]
    )
    write_data_artifacts(
        folder,
        Contract(features=(Feature(name="fine", dtype="int64"), Feature(name=SCRIPT, dtype="int64"))),
        verdict="failed",
        summary="7 rows were rejected.",
        rows_rejected={"train": 7},
        faults=[fault],
        anomalies=[Anomaly(feature="fine", splits=["test"], severity="warning", summary="It moved.", found=FORMULA)],
        drift=[Shift(feature="fine", split="train", divergence=0.456, threshold=0.1)],
    )
    return written | {"stopped": report(folder, failure="7 rows were rejected.")}


@pytest.fixture(scope="module")
def seen(pages, tmp_path_factory):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    frames = "".join(
        f'<iframe id="{name} {width}" width="{width}" height="700" sandbox="allow-same-origin" '
        f'srcdoc="{html.escape(page)}"></iframe>'
        for name, page in pages.items()
        for width in WIDTHS
    )
    host = folder / "host.html"
    host.write_text(f'<!DOCTYPE html><meta charset="utf-8"><script>{MEASURE}</script><body>{frames}', "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = [chromium, *flags.split(), f"--user-data-dir={folder / 'profile'}", host.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))


def test_a_whole_run_leads_with_the_metrics_and_then_shows_every_section(seen):
    page = seen["hostile 1200"]
    sections = [
        "headline",
        "metrics",
        "slices",
        "importance",
        "effects",
        "validation",
        "features",
        "ensemble",
        "shapes",
        "time",
    ]
    assert page["sections"] == sections
    assert {"ROC curve", "Precision-recall curve", "Calibration", "Confusion matrix", "Learning curves"} <= set(
        page["pictures"]
    )
    for text in ("The model beats the baseline", "25.0%", "2 min 5 s", "Plain mean"):
        assert text in page["visible"]
    assert "Histogram of the residuals" in seen["wide 1200"]["pictures"]
    assert f"predicts {SCRIPT} at a probability of 0.4 or more" in page["visible"]
    assert re.search(r"90.0% intervals, the prediction ±\s1.7, cover [\d.]+% of the test", seen["wide 1200"]["visible"])


def test_no_page_is_wider_than_its_window_or_holds_anything_that_runs_or_loads(seen, pages):
    assert {name: (page["overflow"], page["active"]) for name, page in seen.items()} == dict.fromkeys(seen, (0, 0))
    assert not [name for name, page in pages.items() if re.search(r"url\(|@import", page)]


def test_the_menu_works_where_scripts_and_links_do_not(seen):
    assert [name for name, page in seen.items() if not page["reachedLast"]] == []


@pytest.mark.parametrize("name", ["hostile", "stopped"])
def test_markup_and_formulas_in_names_and_cells_stay_text(seen, name):
    for text in (SCRIPT, BREAKOUT, FORMULA):
        assert text in seen[f"{name} 1200"]["visible"]


def test_a_thousand_features_and_93_classes_are_all_there_but_folded(seen, pages):
    assert set(re.findall(r"x\d+", seen["wide 1200"]["text"])) == {f"x{index}" for index in range(1000)}
    assert "989 more features" in seen["wide 1200"]["visible"]
    assert "85 more classes" in seen["classes 1200"]["visible"]
    assert max(seen["wide 1200"]["height"], seen["classes 1200"]["height"]) < 8_100
    assert len(pages["wide"]) < 3_000_000


def test_a_run_that_the_gate_stopped_says_why_before_anything_else(seen):
    page = seen["stopped 360"]
    assert page["sections"] == ["headline", "validation", "features"]
    for text in ("Validation stopped the run", "in 7 of 200 rows", "train.csv, line 1,312", "and 6 more", "0.456"):
        assert text in page["visible"]


def test_a_run_that_ends_at_the_records_is_reported_as_complete(tmp_path):
    folder, contract = Location(tmp_path), Contract(features=(Feature(name="v", dtype="float32", shape=(None, 3)),))
    write_data_artifacts(folder, contract)
    shards = [Shard(path="train-0", rows=1200, bytes=1, xxh128="")] * 2
    Manifest(contract=contract, encodings={}, splits={"train": shards}).write(folder)

    page = report(folder)

    for text in ("The records are ready", "2,400 validated rows in 2", "float32 [null, 3]"):
        assert text in page


def test_a_run_with_no_artifacts_reports_its_failure(tmp_path):
    page = report(Location(tmp_path), failure="No file matches <data\udcff>.")
    assert "The run stopped" in page
    assert "No file matches &lt;data?&gt;." in page


@pytest.mark.parametrize(
    ("coefficient", "limits", "headline"),
    [(3, {"r2": 0.5}, "met its thresholds"), (3, {"r2": 0.99}, "missed a threshold"), (0, {}, "no better than")],
)
def test_the_headline_follows_the_thresholds_and_the_baseline(linear_model, tmp_path, coefficient, limits, headline):
    model = linear_model("regression", [[coefficient]])
    model.card.target_mean = [0.0]
    write_model_artifacts(Location(tmp_path), model, thresholds=limits)
    assert headline in re.search("<title>(.*)</title>", report(Location(tmp_path)))[1]


@pytest.mark.parametrize(
    ("decision", "headline", "note"),
    [
        ({"threshold": 0.99999, "goal": {"threshold": 0.99999}}, "never predicts &#39;c1&#39;", "Change `decision`"),
        ({"threshold": 0.7, "goal_met": False, "warnings": ["Ask for less."]}, "No threshold meets", "Ask for less."),
        ({"threshold": 0.5, "goal": {"min_recall": 0.99}}, "beats the baseline", "evaluate.thresholds.recall"),
    ],
)
def test_the_headline_says_where_a_decision_falls_short(linear_model, tmp_path, decision, headline, note):
    model = linear_model("binary", [[0, 2]])
    model.card.decision = Decision(positive_class="c1", **decision)
    write_model_artifacts(Location(tmp_path), model)
    page = report(Location(tmp_path))
    assert headline in re.search("<title>(.*)</title>", page)[1]
    assert note in page


@pytest.mark.parametrize(("baseline_rmse", "says_it_ranks"), [(1e6, False), (0.0, True)])
def test_a_moved_label_excuses_only_a_model_that_misses_the_baseline(
    linear_model, tmp_path, baseline_rmse, says_it_ranks
):
    folder = Location(tmp_path)
    write_model_artifacts(folder, linear_model("regression", [[3]]))
    metrics = Metrics.read(folder)
    metrics.label_shift, metrics.baseline["rmse"] = "The mean changed.", baseline_rmse
    metrics.write(folder)
    page = report(folder)
    assert "The mean changed." in page and ("ranks better than chance" in page) == says_it_ranks


def test_the_report_gives_the_causes_of_a_model_that_learnt_nothing(linear_model, tmp_path):
    model = linear_model("binary", [[0, 0]], extra=[Feature(name=SCRIPT, dtype="string", kind="ignore")])
    write_model_artifacts(Location(tmp_path), model, slices=())
    page = report(Location(tmp_path))
    assert "The model does no better than guessing" in page
    assert f"The model never saw &#39;{html.escape(SCRIPT)}&#39;" in page


def test_a_member_with_no_epochs_shows_no_epoch_and_no_curve(linear_model, tmp_path):
    model = linear_model("regression", [[1]])
    for member in model.card.members:
        member.history = History()
    model.card.write(Location(tmp_path))
    page = report(Location(tmp_path))
    assert "twice" in page
    assert "0 of 0" not in page
    assert "Learning curves" not in page


def test_rounding_never_turns_nearly_into_exactly():
    assert [numbers.percent(share) for share in (0, 1e-5, 0.5, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "50.0%",
        ">99.9%",
        "100%",
    ]
    assert [numbers.number(value) for value in (45357.2, -0.058123, 1e300)] == ["45,357", "−0.05812", "1e+300"]


@pytest.mark.parametrize("values", [[0, 1], [5, 5], [0], [], [1.7e9, 1.7e9 + 3], [-1e-9, 2e-9], [float("inf"), 3, 4e5]])
def test_an_axis_has_distinct_labels_for_any_values(values):
    labels = [text for _, text in Axis.around("x", values).ticks()]
    assert 2 <= len(set(labels)) == len(labels) <= 7


def test_a_class_label_of_integers_shows_each_classs_share(tmp_path):
    folder = Location(tmp_path)
    Contract(features=(Feature(name="tipped", dtype="int64", kind="category"),)).write(folder)
    buckets = [Bucket(low=n / 4, high=(n + 1) / 4, count=count) for n, count in enumerate((77, 0, 0, 23))]
    split = SplitProfile(rows=100, features={"tipped": FeatureProfile(count=100, missing=0, histogram=buckets)})
    Profile(tfdv_ran=True, splits={"train": split}).write(folder)

    words = re.sub(r"<[^>]*>", " ", report(folder)).split()

    assert words[-4:] == ["0", "77.0%", "1", "23.0%"]
