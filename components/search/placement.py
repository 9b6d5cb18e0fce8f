"""Fitting candidates side by side: one on each GPU, and one on each core."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import joblib
from threadpoolctl import threadpool_limits

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.memory import return_freed_memory
from shapeline.components.lib.models.data.training_data import TrainingData
from shapeline.components.lib.models.learners.learner import Budget, Learner
from shapeline.components.lib.models.learners.machine_faults import raise_if_machine_fault
from shapeline.components.lib.models.learners.members import Job, Member, MemberStore
from shapeline.components.lib.models.learners.outcome import Outcome
from shapeline.components.lib.models.learners.training import Estimators, train_job

from .settings import SearchSettings

_CPU = "CPU:0"
_MOST_ON_ONE_CPU = 4


def gpus_to_fill(settings: SearchSettings, devices: Sequence[str]) -> int:
    """Count the GPUs that an iteration trains on. Parallel tasks must all agree, whatever their own machines have."""
    if settings.parallel == 1:
        return 0 if list(devices) == [_CPU] else len(devices)
    return settings.parallel if settings.gpu.count or settings.gpu.devices else 0


def lanes(devices: Sequence[str]) -> list[str]:
    """List the device of each model that may train at one time."""
    if list(devices) != [_CPU]:
        return list(devices)
    return list(devices) * min(joblib.cpu_count(), _MOST_ON_ONE_CPU)


class Lanes:
    """Each lane keeps the estimators that it set up, and prefers their jobs. No result depends on its lane."""

    def __init__(self, data: TrainingData, store: MemberStore) -> None:
        self._data, self._store = data, store
        main = lanes(data.device_report.devices)
        # Beside GPUs, the families that cannot use one have lanes of their own, so that no GPU waits for them.
        spare = [] if data.device_report.devices == [_CPU] else lanes([_CPU])
        self._devices = [*main, *spare]
        self._main, self._spare = range(len(main)), range(len(main), len(self._devices))
        self._estimators: list[Estimators] = [{} for _ in self._devices]
        self._set_up_in: defaultdict[tuple[Learner, int], set[int]] = defaultdict(set)
        while data.estimators:
            key, estimator = data.estimators.popitem()
            self._estimators[0][key] = estimator
            self._set_up_in[key].add(0)

    def __len__(self) -> int:
        """Count the fits that run at one time, whatever their family."""
        return min(len(self._main), len(self._spare or self._main))

    def _lanes_for(self, job: Job) -> range:
        return self._spare if self._spare and not job.learner.uses_gpu else self._main

    def forget_estimators(self) -> None:
        self._estimators = [{} for _ in self._devices]
        self._set_up_in.clear()

    def _should_take(self, lane: int, job: Job, waiting: Sequence[Job]) -> bool:
        """Leave a fold to a lane that has its estimator, if that ends sooner than setting up another."""
        if lane not in self._lanes_for(job):
            return False
        having, fit = self._set_up_in[job.estimator_key], job.first_fit
        if lane in having or not having or not fit:
            return True
        alike = sum(each.estimator_key == job.estimator_key for each in waiting)
        return alike * (fit.seconds - fit.setup_seconds) > 2 * fit.setup_seconds

    def _refused(self, job: Job) -> Member | None:
        try:
            job.learner.check(self._data)
        except ModelError as error:
            raise_if_machine_fault(error, job.name)
            return self._store.put(job, Outcome(failure=str(error)))
        return None

    def train(self, jobs: Sequence[Job], deadline: float, activity: str) -> list[Member]:
        """Train the jobs by the deadline, on the monotonic clock. One that fails comes back with its failure."""
        members = {job.key: refused for job in jobs if (refused := self._refused(job))}
        waiting = [job for job in jobs if job.key not in members]
        shares, taking, cancelled = dict.fromkeys(waiting, 0.0), threading.Lock(), threading.Event()
        on_cpu = self._spare or self._main
        at_once = min(len(on_cpu), sum(self._lanes_for(job) == on_cpu for job in waiting))
        threads = max(1, joblib.cpu_count() // max(1, at_once))

        def fit(job: Job, lane: int, turns: int) -> None:
            def report(share: float) -> None:
                shares[job] = share
                progress.advance(activity, sum(shares.values()), len(shares))

            budget = Budget((deadline - time.monotonic()) / turns, cancelled, report, threads)
            device, estimators = self._devices[lane], self._estimators[lane]
            members[job.key] = train_job(self._data, job, self._store, budget, device, estimators)
            return_freed_memory()
            report(1.0)

        def run(lane: int) -> None:
            while not cancelled.is_set():
                with taking:
                    if not (suited := [job for job in waiting if self._should_take(lane, job, waiting)]):
                        return
                    job = max(suited, key=lambda each: lane in self._set_up_in[each.estimator_key])
                    waiting.remove(job)
                    self._set_up_in[job.estimator_key].add(lane)
                    # The jobs that wait need their share of the time too.
                    turns = (len(suited) - 1) // len(self._lanes_for(job)) + 1
                fit(job, lane, turns)

        # The lanes already fill the cores, and BLAS's rounding would depend on its threads.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(len(self._devices)) as pool:
            try:
                running = [pool.submit(run, lane) for lane in range(len(self._devices))]
                ended, _ = wait(running, return_when=FIRST_EXCEPTION)
                for lane in ended:
                    lane.result()
            finally:
                cancelled.set()
        return [members[job.key] for job in jobs]
