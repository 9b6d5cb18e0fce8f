import copy
import html
import json

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from shapeline.components import SpecError
from shapeline.pipelines import fit

SHORT = {"train": {"epochs": 10}, "search": {"iterations": 0}}


@pytest.fixture
def notebook(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("IPYTHONDIR", str(project.folder / "ipython"))
    frames = {name: pd.read_csv(f"{name}.csv") for name in ("train", "test")}
    yield InteractiveShell.instance(user_ns={"fit": fit, "SHORT": SHORT, **frames})
    InteractiveShell.clear_instance()


def reports_shown(notebook, cell):
    notebook.display_formatter.active_types = ["text/plain", "text/html"]
    with capture_output() as captured:
        notebook.run_cell(cell).raise_error()
    return [each.data["text/html"] for each in captured.outputs]


@pytest.mark.slow
def test_fit_returns_a_model_and_shows_its_report_once(notebook, project):
    call = "fit(train[train.year > 0], label='species', data={'test': test}, **SHORT)"
    [shown] = reports_shown(notebook, f"model = {call}")

    out = project.folder / "runs/model"
    assert html.escape((out / "report.html").read_text()) in shown
    test = notebook.user_ns["test"]
    accuracy = (notebook.user_ns["model"].predict(test)["prediction"] == test["species"]).mean()
    assert json.loads((out / "metrics.json").read_text())["test"]["accuracy"] == pytest.approx(accuracy)
    assert accuracy > 0.9

    # A cell that ends with the model shows it as its result, and not a second time.
    assert reports_shown(notebook, call) == []
    assert "<iframe" in notebook.display_formatter.format(notebook.user_ns["_"])[0]["text/html"]
    assert {step["status"] for step in json.loads((out / "run.json").read_text())["steps"]} == {"reused"}

    # Another model takes the folder, and the first keeps its own report and predictions.
    first, predicted = notebook.user_ns["model"], notebook.user_ns["model"].predict(test)
    [second] = reports_shown(notebook, "other = fit(train, label='island', **SHORT)")
    assert html.escape((out / "report.html").read_text()) in second != shown == first._repr_html_()
    pd.testing.assert_frame_equal(copy.deepcopy(first).predict(test), predicted)


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"serach": {}}, "did you mean 'search'"), ({"data": {"train": "a.csv"}}, "training data twice")],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(tmp_path, keys, words):
    with pytest.raises(SpecError, match=words):
        fit(pd.DataFrame({"x": [1], "y": [2]}), label="y", out=tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()
