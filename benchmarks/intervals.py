"""How well `intervals: 0.9` fits each row: `python -m benchmarks.intervals [FOLDER or SET]...`.

The test rows are cut into fifths by their noise: the true one in the made-up tables, and in a real table what a random
forest predicts of the test rows' own errors, out of bag. The peer is the narrowest fixed margin that covers every
fifth as well as the worst one is covered here. It is chosen on the test rows, which favours it.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

from shapeline.pipelines import fit

from .tables import problem, read_csv

LEVEL = 0.9
_TRAIN_ROWS, _TEST_ROWS = 6000, 20_000
_NOISES: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "by_prediction": lambda rows: np.exp(1.2 * rows["a"]),
    "by_feature": lambda rows: np.exp(1.2 * rows["b"]),
    "by_category_and_feature": lambda rows: np.exp(np.where(rows["shop"] < "k", 1.2, -1.2) * rows["b"]),
}


def _made_up(name: str) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
    random, count = np.random.default_rng(0), _TRAIN_ROWS + _TEST_ROWS
    rows = pd.DataFrame(random.uniform(-1, 1, (count, 6)), columns=list("abcdef"))
    rows["shop"] = random.choice(list("abcdefghijklmnopqrst"), count)
    noise = _NOISES[name](rows).to_numpy()
    rows["y"] = 5 * rows["a"] + noise * random.normal(size=count)
    return rows[:_TRAIN_ROWS], rows[_TRAIN_ROWS:], noise[_TRAIN_ROWS:]


def _estimated_noise(features: pd.DataFrame, predictions: pd.Series, errors: np.ndarray) -> np.ndarray:
    columns = features.select_dtypes("number").assign(prediction=predictions).fillna(0)
    forest = RandomForestRegressor(min_samples_leaf=30, max_features=0.5, oob_score=True, random_state=0)
    return forest.fit(columns, errors).oob_prediction_


def measure(name: str, scratch: Path, search: dict[str, object]) -> str:
    label, noise = "y", None
    if name in _NOISES:
        train, test, noise = _made_up(name)
    else:
        data = problem(name, scratch)
        name, label = data.name, data.label
        # Shuffled, since no interval holds for test rows of a later time.
        rows = pd.concat(map(read_csv, (data.train, data.test))).sample(frac=1, random_state=0, ignore_index=True)
        train, test = rows[len(rows) // 3 :], rows[: len(rows) // 3]
    model = fit(train, label=label, out=scratch / name, intervals=LEVEL, search=search)
    out, labels = model.predict(test), test[label]
    errors = (out["prediction"] - labels).abs().to_numpy()
    if noise is None:
        noise = _estimated_noise(test.drop(columns=label), out["prediction"], errors)
    fifths = np.array_split(np.argsort(noise), 5)
    is_covered = labels.between(out["prediction_low"], out["prediction_high"]).to_numpy()
    coverages = [is_covered[fifth].mean() for fifth in fifths]
    margin = max(np.quantile(errors[fifth], min(coverages)) for fifth in fifths)
    lowest = 0 if train[label].min() >= 0 else -np.inf
    fixed = (out["prediction"] + margin - (out["prediction"] - margin).clip(lower=lowest)).mean()
    width = (out["prediction_high"] - out["prediction_low"]).mean()
    shares = ", ".join(f"{each:.1%}" for each in coverages)
    return f"| {name} | {is_covered.mean():.1%} | {shares} | {width:.4g} | {width / fixed:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(_NOISES), help="by default the made-up tables")
    parser.add_argument("--families", nargs="+", help="search only these, to save time")
    options = parser.parse_args()
    print("| Data | Coverage | By fifth, quietest first | Mean width | Against a fixed margin |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="shapeline-") as scratch:
        for name in options.data:
            print(measure(name, Path(scratch), {"families": options.families}), flush=True)


if __name__ == "__main__":
    main()
