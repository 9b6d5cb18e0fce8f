"""The whole pipeline on real GPUs, as their memory grows and under a cap. A CPU's allocator has neither."""

import json

import numpy as np
import pandas as pd
import pytest

from shapeline.components import load_model
from shapeline.components.lib.artifacts.leaderboard import Leaderboard
from shapeline.components.lib.core import cuda
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import run
from tests.gpu import on_devices

pytestmark = pytest.mark.skipif(not on_devices.ON_REAL_GPUS, reason="needs a GPU: make test-gpu")

CAP_MIB = 1024
BEYOND_THE_CAP_MIB = 1280


@pytest.fixture(scope="module")
def rows():
    """A feature of each kind that needs no download. The label needs two of them."""
    random, count = np.random.default_rng(0), 1000
    size, colour = random.normal(size=count), random.choice(["red", "green", "blue"], count)
    return pd.DataFrame(
        {
            "size": size,
            "colour": colour,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(365, size=count), "D"),
            "note": [" ".join(random.choice(list("abcdefgh"), 6)) for _ in range(count)],
            "series": [random.normal(size=length) for length in random.integers(3, 12, count)],
            "y": size + (colour == "red") + random.normal(scale=0.3, size=count) > 0.3,
        }
    )


def run_and_check(call, rows, folder, gpu):
    """Run the pipeline, and check its model on this process's CPU. Give the devices, and the MiB that each GPU lost."""
    rows.to_parquet(folder / "rows.parquet")
    spec = {"name": "gpu", "data": {"train": "rows.parquet"}, "label": "y", "features": {"note": {"kind": "text"}}}
    spec |= {"gpu": on_devices.GPU_SECTION | gpu, "search": {"iterations": 1, "folds": 2, "force_growth": True}}
    (folder / "spec.yaml").write_text(json.dumps(spec))
    before = on_devices.free_mebibytes()
    assert before, "the driver does not say how much memory is free, as on a MIG device"

    call(run, folder / "spec.yaml", folder / "run")

    taken = np.subtract(before, on_devices.free_mebibytes())
    board = Leaderboard.read(Location(folder / "run/model"))
    assert [(each.name, each.reason) for each in board.entries if each.outcome == "failed"] == []
    model, on_gpu = load_model(folder / "run"), call(on_devices.outputs, folder / "run", rows)
    np.testing.assert_allclose(on_gpu, model.outputs(model.reader.table(rows)), atol=1e-4)
    assert (model.predict(rows)["prediction"] == rows["y"]).mean() > 0.85
    return model.card.devices.devices, taken


def test_by_default_every_gpu_is_used_and_its_memory_grows(new_process, rows, tmp_path):
    free = on_devices.free_mebibytes()
    with new_process() as call:
        devices, taken = run_and_check(call, rows, tmp_path, {})
        assert devices == [f"GPU:{index}" for index in range(len(free))]
        # Without growth TensorFlow reserves nearly all.
        assert all(0 < mine < 0.75 * room for mine, room in zip(taken, free, strict=True)), (taken, free)
        assert call(on_devices.can_allocate, BEYOND_THE_CAP_MIB)


def test_the_chosen_gpu_trains_in_mixed_precision_within_its_cap(new_process, rows, tmp_path):
    totals = cuda.total_mebibytes()
    gpu = {"devices": [len(totals) - 1], "memory": CAP_MIB / totals[-1], "mixed_precision": True}
    with new_process() as call:
        devices, taken = run_and_check(call, rows, tmp_path, gpu)
        assert devices == ["GPU:0"] and taken[-1] > max(taken[:-1], default=0), taken
        assert call(on_devices.can_allocate, CAP_MIB // 8)
        assert not call(on_devices.can_allocate, BEYOND_THE_CAP_MIB)
