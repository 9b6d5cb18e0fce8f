"""Several GPUs, made up: what each is given to train."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.families.networks.design import Design
from shapeline.components.lib.families.networks.learner import NetworkLearner
from shapeline.components.lib.features.encoder import DataSummary, Modality
from shapeline.components.lib.tasks import TASKS
from shapeline.components.lib.training.estimator import Outcome
from shapeline.components.lib.training.folds import Fold
from shapeline.components.lib.training.heads import Head
from shapeline.components.lib.training.learner import Job, SearchSoFar
from shapeline.components.search import placement
from shapeline.components.search.generators import generator_for
from shapeline.components.search.settings import SearchOptions, SearchSettings

GPUS = ["GPU:0", "GPU:1"]


def proposals(modality, gpus, **options):
    search = SearchSoFar(1, DataSummary(5000, (modality,), 1, 40), [], [], [], {}, 1.0)
    head = Head(TASKS["binary"], ["no", "yes"], np.full(2, 0.5), np.ones(2))
    return generator_for(SearchOptions(**options), head, gpus)(search)


@pytest.mark.parametrize("generator", ["adaptive", "simple", "stacked"])
@pytest.mark.parametrize("modality", list(Modality))
def test_each_gpu_gets_a_network_beside_the_usual_candidates(modality, generator):
    usual, filled = proposals(modality, 0, generator=generator), proposals(modality, 8, generator=generator)
    assert filled[: len(usual)] == usual
    assert sum(isinstance(learner, NetworkLearner) for _, learner in filled) == 8


def test_parallel_tasks_count_the_same_gpus_whatever_their_machines_have():
    machines = (["CPU:0"], ["GPU:0"], GPUS)
    parallel = SearchSettings(parallel=3, iterations=1, gpu={"count": 2})
    assert [placement.gpus_to_fill(parallel, devices) for devices in machines] == [3, 3, 3]
    assert [placement.gpus_to_fill(SearchSettings(), devices) for devices in machines] == [0, 1, 2]


def test_trees_train_on_the_cpu_while_each_gpu_trains_a_network(monkeypatch):
    proposed = proposals(Modality.CATEGORIES, 2, families=["networks", "trees"])
    # A second design of trees would need a second core to start at once.
    candidates = [(name, learner) for name, learner in proposed if not name.startswith("trees-leaves")]
    all_started = threading.Barrier(3, timeout=20)

    def train_job(data, job, store, budget, device, estimators):
        all_started.wait()
        return job.learner.family, device

    monkeypatch.setattr(placement, "train_job", train_job)
    data = SimpleNamespace(
        device_report=SimpleNamespace(devices=GPUS),
        head=SimpleNamespace(task=TASKS["binary"]),
    )
    placed = placement.train_in_parallel(data, [Job(name, learner, 0, "") for name, learner in candidates], None, "")
    assert sorted(placed) == [("networks", "GPU:0"), ("networks", "GPU:1"), ("trees", "CPU:0")]


@pytest.mark.parametrize(("training_seconds", "devices_used"), [(1, 1), (9, 2)])
def test_folds_are_spread_over_devices_only_if_they_outlast_compiling(training_seconds, devices_used, monkeypatch):
    all_started = threading.Barrier(devices_used, timeout=20)

    def train_job(data, job, store, budget, device, estimators):
        all_started.wait()
        return device

    monkeypatch.setattr(placement, "train_job", train_job)
    first_fit = Outcome(seconds=10, history=History(seconds=training_seconds))
    jobs = [Job("net", NetworkLearner(Design()), 0, "", 1, Fold(number, 2, True), first_fit) for number in (1, 2)]
    data = SimpleNamespace(device_report=SimpleNamespace(devices=GPUS))
    assert len(set(placement.train_in_parallel(data, jobs, None, ""))) == devices_used
