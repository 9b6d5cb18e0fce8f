"""The example package, built and installed, adds a model family and a file format."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shapeline.components import load_model

EXAMPLE = Path(__file__).parents[2] / "pipelines/examples/plugins"
SPEC = """
name: lines
data: {train: lines.feather}
label: y
train: {epochs: 1}
search: {iterations: 1, folds: 1, families: [ridge]}
"""


@pytest.fixture
def installed(tmp_path):
    """The folder that the example's wheel is installed in."""
    source = shutil.copytree(EXAMPLE, tmp_path / "source")
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(command, capture_output=True, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    return tmp_path / "site"


def test_an_installed_package_adds_a_family_and_a_format(installed, tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(installed), *sys.path])}
        ended = subprocess.run([sys.executable, *arguments], capture_output=True, cwd=tmp_path, env=environment)
        assert ended.returncode == 0, ended.stderr.decode()

    def run_steps(*options):
        python("-m", "shapeline.pipelines", "run", "spec.yaml", "--out", "run", *options)
        return {step["name"]: step["status"] for step in json.loads((tmp_path / "run/run.json").read_text())["steps"]}

    rows = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (400, 2)), columns=["a", "b"])
    rows.assign(y=3 * rows["a"] - 2 * rows["b"]).to_feather(tmp_path / "lines.feather")
    (tmp_path / "spec.yaml").write_text(SPEC)
    run_steps()

    # This process does not have the package.
    model = load_model(tmp_path / "run")
    assert "1-ridge" in [member.name for member in model.card.members]
    assert model.predict({"a": [0.5], "b": [-0.25]})["prediction"][0] == pytest.approx(2, abs=0.1)

    assert run_steps("--until", "ingest")["ingest"] == "reused"
    with (installed / "example_plugins/feather.py").open("a") as module:
        module.write("# An edit.\n")
    assert run_steps("--until", "ingest")["ingest"] == "ran"

    python("-c", "import shapeline.components as s, example_plugins.ridge as r; s.check_family(r.Ridge)")
