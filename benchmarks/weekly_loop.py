"""Replays real history through the weekly loop, with one fixed spec: `python -m benchmarks.weekly_loop OUT`.

Each week is a whole run. Its models are then scored on the week that follows, which none of them has seen. Results are
appended to a JSON Lines file in OUT, and a replay that was stopped goes on after its last week.
"""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from shapeline.components import DataError, ModelError, load_model
from shapeline.components.lib.artifacts.metrics import Metrics
from shapeline.components.lib.artifacts.model_card import ModelCard
from shapeline.components.lib.artifacts.versions import usable_versions
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.models.seen_rows import judged_fit
from shapeline.pipelines import load_spec, run

from . import histories
from .histories import History

Week = dict[str, Any]


def write_spec(history: History, folder: Path) -> Path:
    spec = {
        "name": history.name,
        "data": {"train": "train.csv", "split": {"time": history.time}},
        "label": history.label,
        "validation": {"baseline": "models"},
        "train": {"epochs": 10},
        "search": {"iterations": 1, "families": ["trees", "linear"]},
        "evaluate": {"champion": "models"},
        "push": {"to": "models"},
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


def loss_of(model: Location | None, history: History, rows: pd.DataFrame) -> float | None:
    """Give the log loss or the RMSE."""
    if model is None:
        return None
    loaded, labels = load_model(model.uri), rows[history.label].to_numpy()
    predicted = loaded.predict(rows.drop(columns=history.label))
    if not (classes := list(loaded.card.contract.classes)):
        return float(np.sqrt(np.mean((predicted["prediction"].to_numpy() - labels) ** 2)))
    return float(log_loss(labels, predicted[[f"probability_{name}" for name in classes]], labels=classes))


def stopped_model(out: Path) -> Location:
    """A run that fails publishes no model, but keeps the search's for reuse."""
    return Location(max(out.glob(".shapeline/steps/search/*/model"), key=lambda folder: folder.stat().st_mtime))


def _cause(metrics: Metrics) -> str:
    if metrics.champion and metrics.champion.worse_in:
        return "the champion"
    return "the best recent version" if metrics.best_recent and metrics.best_recent.worse_in else "another model gate"


def run_week(history: History, number: int, rows: pd.DataFrame, folder: Path) -> Week:
    rows.to_csv(folder / "train.csv", index=False)
    out, started = folder / "run", time.monotonic()
    earlier = usable_versions(Location(folder / "models"))
    week: Week = {"week": number, "rows": len(rows), "outcome": "pushed", "reason": ""}
    judged = refit = None
    try:
        run(load_spec(write_spec(history, folder)), out)
        refit = Location(out / "model")
        judged = judged_fit(refit) or refit
        week["test_rows"] = Metrics.read(Location(out)).rows
        week["is_refitted"] = ModelCard.read(refit).refit is not None
    except DataError as error:
        week |= {"outcome": "stopped by the data checks", "reason": str(error)}
    except ModelError as error:
        metrics = Metrics.read(Location(out / "failed" if (out / "failed").is_dir() else out))
        cause = _cause(metrics)
        week |= {"outcome": f"stopped by {cause}", "reason": str(error), "test_rows": metrics.rows}
        judged = stopped_model(out)
    week["seconds"] = round(time.monotonic() - started, 1)
    champion, first = (earlier[0], earlier[-1]) if earlier else (None, None)
    models = {"judged": judged, "refit": refit, "champion": champion, "first": first}
    week["next_week"] = {name: loss_of(model, history, history.period(number + 1)) for name, model in models.items()}
    return week


def compare(title: str, pairs: list[tuple[float | None, float | None]]) -> None:
    if known := [(new, old) for new, old in pairs if new is not None and old is not None]:
        means = [statistics.mean(each) for each in zip(*known, strict=True)]
        wins = sum(new < old for new, old in known)
        print(f"{title}: {means[0]:.4f} against {means[1]:.4f}, better in {wins} of {len(known)} weeks")


def summarize(weeks: list[Week]) -> None:
    for outcome in sorted({week["outcome"] for week in weeks}):
        print(f"{outcome}: {sum(week['outcome'] == outcome for week in weeks)} of {len(weeks)} weeks")
    for week in (week for week in weeks if week["reason"]):
        print(f"week {week['week']}, {week['outcome']}: {' '.join(week['reason'].split())[:240]}")
        if week["next_week"]["judged"] is not None and week["next_week"]["champion"] is not None:
            new, old = week["next_week"]["judged"], week["next_week"]["champion"]
            print(f"  the next week {'bears' if new > old else 'does not bear'} it out: {new:.4f} against {old:.4f}")
    losses = [week["next_week"] for week in weeks]
    compare("Next week's loss, the refit against the judged fit", [(each["refit"], each["judged"]) for each in losses])
    in_service = [(each["refit"] or each["champion"], each["first"]) for each in losses]
    compare("Next week's loss, the model in service against never retraining", in_service)
    print(f"A run took {statistics.median(week['seconds'] for week in weeks):.0f} s (median).")


def replay(history: History, window: str, numbers: range, out: Path) -> None:
    folder, results = out / f"{history.name}-{window}", out / f"{history.name}-{window}.jsonl"
    weeks = [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []
    if not weeks:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in history.windows(is_growing=window == "growing"):
        if number in numbers and (not weeks or number > weeks[-1]["week"]):
            weeks.append(run_week(history, int(number), rows, folder))
            with results.open("a") as file:
                file.write(json.dumps(weeks[-1]) + "\n")
    print(f"\n{history.name}, {window} window")
    if weeks:
        summarize(weeks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the runs and the results")
    parser.add_argument("--history", choices=["flights", "bike"], help="by default flights, and bike with --bike")
    parser.add_argument("--bike", type=Path, help="the folder of the bike data: train.csv.gz and test.csv.gz")
    parser.add_argument("--window", choices=["sliding", "growing"], help="by default both")
    parser.add_argument("--weeks", type=int, nargs=2, default=(0, 1000), metavar=("FIRST", "LAST"))
    options = parser.parse_args()
    if options.history == "bike" and not options.bike:
        parser.error("--history bike needs --bike")
    chosen = [histories.flights()] if options.history != "bike" else []
    if options.bike and options.history != "flights":
        chosen.append(histories.bike(options.bike))
    for history in chosen:
        for window in [options.window] if options.window else ["sliding", "growing"]:
            replay(history, window, range(options.weeks[0], options.weeks[1] + 1), options.out.resolve())


if __name__ == "__main__":
    main()
