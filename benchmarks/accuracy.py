"""The smallest spec beside LightGBM, on the test split: `python -m benchmarks.accuracy [FOLDER or SET]...`.

The score is log loss, or RMSE for a regression. LightGBM has its defaults but for a learning rate of 0.05, takes text
as categories, and stops early on a fifth of the train file.

AutoGluon needs an environment of its own, so it runs as `--peer COMMAND`. The command gets the data's folder as its
last argument, and ends by printing a line of JSON with `logloss` or `rmse`.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from .measuring import run_spec
from .tables import PACKAGED, Problem, problem, read_csv


def lightgbm_score(data: Problem, seed: int) -> float:
    train, test = read_csv(data.train), read_csv(data.test)
    if data.task != "regression":
        # LightGBM numbers the classes of the rows that it fits, but not of those in eval_y.
        number = {label: index for index, label in enumerate(sorted(train[data.label].unique()))}
        train[data.label], test[data.label] = train[data.label].map(number), test[data.label].map(number)
    for name in train:
        if not pd.api.types.is_numeric_dtype(train[name]):
            known = pd.CategoricalDtype(sorted(train[name].dropna().unique()))
            train[name], test[name] = train[name].astype(known), test[name].astype(known)
    order = np.random.RandomState(seed).permutation(len(train))
    watched, fitted = train.iloc[order[: len(train) // 5]].copy(), train.iloc[order[len(train) // 5 :]].copy()
    labels = [part.pop(data.label) for part in (fitted, watched, test)]
    estimator = lightgbm.LGBMRegressor if data.task == "regression" else lightgbm.LGBMClassifier
    model = estimator(n_estimators=5000, learning_rate=0.05, random_state=seed, n_jobs=1, verbose=-1)
    model.fit(
        fitted, labels[0], eval_X=watched, eval_y=labels[1], callbacks=[lightgbm.early_stopping(100, verbose=False)]
    )
    if data.task == "regression":
        return float(np.sqrt(np.mean((model.predict(test) - labels[2]) ** 2)))
    return log_loss(labels[2], model.predict_proba(test), labels=model.classes_)


def peer_score(command: str, data: Problem) -> float:
    printed = subprocess.run([*shlex.split(command), data.train.parent], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed.splitlines()[-1])["rmse" if data.task == "regression" else "logloss"]


def serving_figures(data: Problem, out: Path) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.predict_speed", str(out), str(data.test)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def shapeline_scores(data: Problem, seed: int, scratch: Path, keys: dict[str, object]) -> dict[str, float]:
    out = scratch / f"{data.name}-{seed}"
    used = run_spec(data.spec(seed=seed, **keys), out)
    metrics = json.loads((out / "metrics.json").read_text())
    if metrics["task"] != data.task:
        raise SystemExit(f"{data.name} was taken for a {metrics['task']} task.")
    name = "rmse" if data.task == "regression" else "log_loss"
    return {
        "shapeline": metrics["test"][name],
        "best_member": min(scores[name] for scores in metrics["members"].values()),
        "plain_mean": metrics["mean_of_members"][name],
        "members": len(metrics["members"]),
        **used,
        **serving_figures(data, out),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(PACKAGED))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--set", type=json.loads, default={}, metavar="JSON", help="more top-level keys for the spec")
    arguments, ratios = parser.parse_args(), []
    for name in arguments.data:
        with tempfile.TemporaryDirectory() as scratch:
            data, runs = problem(name, Path(scratch)), []
            for seed in range(arguments.seeds):
                scores = shapeline_scores(data, seed, Path(scratch), arguments.set)
                runs.append(scores | {"lightgbm": lightgbm_score(data, seed)})
                print(json.dumps({"data": data.name, "seed": seed, **runs[-1]}), flush=True)
        means = pd.DataFrame(runs).mean().to_dict()
        peers = {"lightgbm": means["lightgbm"]} | ({"peer": peer_score(arguments.peer, data)} if arguments.peer else {})
        ratios.append({peer: means["shapeline"] / score for peer, score in peers.items()})
        print(json.dumps({"data": data.name, "mean": means, "ratios": ratios[-1]}), flush=True)
    print(json.dumps({"geometric_mean_of_ratios": np.exp(np.log(pd.DataFrame(ratios)).mean()).to_dict()}))


if __name__ == "__main__":
    main()
