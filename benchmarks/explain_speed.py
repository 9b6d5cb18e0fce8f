"""An explanation's time and error, beside the shap library's: `python -m benchmarks.explain_speed RUN CSV [ROWS]`.

All explain one model against the same background rows. The reference is shap's exact explainer for up to 10 features,
and else its kernel explainer on 2,048 coalitions, which is close. `shap_same_cost` is its permutation explainer with
one pair of permutations, and `shap_default` has its default of 500 coalitions. The error is the norm of the difference
from the reference, over the norm of the reference.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import shap

from shapeline.components import load_model

from .tables import read_csv

MOST_EXACT_FEATURES = 10
COALITIONS = 2048


def main(run: str, csv: str, count: str = "5") -> None:
    model = load_model(run)
    rows = model.reader.table(read_csv(Path(csv)).sample(int(count), random_state=0))
    background, output = model.explainer.background, model.output_names[-1]
    columns = [pa.concat_arrays([*background[name].chunks, *rows[name].chunks]) for name in background.column_names]
    # shap mixes numbers, so each cell is given to it as the first row that holds its value.
    cells = np.array([[values.index(each) for each in values] for values in map(pa.Array.to_pylist, columns)], float).T
    known, new = cells[: len(background)], cells[len(background) :]

    def predict(mixed: np.ndarray) -> np.ndarray:
        taken = [column.take(own.astype(int)) for column, own in zip(columns, mixed.T, strict=True)]
        return model.outputs(pa.table(taken, background.column_names))[:, -1]

    def by_permutation(coalitions: int) -> Callable[[int], np.ndarray]:
        theirs = shap.PermutationExplainer(predict, known, seed=0)
        return lambda end: theirs(new[:end], max_evals=coalitions, silent=True).values

    if len(columns) <= MOST_EXACT_FEATURES:
        reference = shap.ExactExplainer(predict, known)(new, silent=True).values
    else:
        np.random.seed(0)
        reference = shap.KernelExplainer(predict, known).shap_values(
            new, nsamples=COALITIONS, l1_reg=False, silent=True
        )
    contenders = {
        "shapeline": lambda end: model.explainer.explain(rows[:end], output).contributions,
        "shap_same_cost": by_permutation(2 * len(columns) + 1),
        "shap_default": by_permutation(max(500, 2 * len(columns) + 1)),
    }
    figures = {}
    for name, explain in contenders.items():
        # shap compiles its loops on the first call.
        explain(1)
        started, cpu_started = time.perf_counter(), time.process_time()
        found = explain(len(rows))
        figures[name] = {
            "milliseconds_a_row": round(1000 * (time.perf_counter() - started) / len(rows), 1),
            "cpu_milliseconds_a_row": round(1000 * (time.process_time() - cpu_started) / len(rows), 1),
            "error": round(float(np.linalg.norm(found - reference) / np.linalg.norm(reference)), 3),
            "mean_absolute_error": float(f"{np.abs(found - reference).mean():.2g}"),
        }
    print(json.dumps({"features": len(columns), **figures}))


if __name__ == "__main__":
    main(*sys.argv[1:])
