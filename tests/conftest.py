import gc
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from shapeline.pipelines.cli.app import app

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true")

# As in the command: the collector would walk TensorFlow's millions of lasting objects again and again.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

pytest_plugins = [f"tests.fixtures.{file.stem}" for file in sorted(Path(__file__).with_name("fixtures").glob("*.py"))]

_SLOW_FIXTURES = {
    "trained",
    "open_data",
    "first_run",
    "local_run",
    "seaweed",
    "fake_gcs",
    "each_bucket",
    "mlflow_server",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames) or item.path.parent.name == "end_to_end":
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="module")
def _earlier_objects_frozen():
    """Spare each collection, which the search asks for often, the objects that earlier modules left."""
    gc.collect()
    gc.freeze()


@dataclass
class Ended:
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def shapeline(capsys, monkeypatch):
    """Call the command line in this process, which has already paid for TensorFlow's import."""
    monkeypatch.setenv("SHAPELINE_VERBOSE", "")

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            app([str(each) for each in arguments], prog_name="shapeline")
        return Ended(ending.value.code, *capsys.readouterr())

    return call
