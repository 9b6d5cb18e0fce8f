"""Training jobs in parallel: one on each GPU, and one on each core."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import joblib
from threadpoolctl import threadpool_limits

from shapeline.components.lib.core import progress
from shapeline.components.lib.core.errors import ModelError
from shapeline.components.lib.core.process import release_unused_memory
from shapeline.components.lib.training.estimator import Budget, Outcome
from shapeline.components.lib.training.jobs import Estimators, MemberStore, raise_if_machine_fault, train_job
from shapeline.components.lib.training.learner import Job, Member
from shapeline.components.lib.training.training_data import TrainingData

from .settings import SearchSettings

_CPU = "CPU:0"
_MAX_CPU_WORKERS = 4
_MIN_TRAINING_SHARE = 2 / 3
"""A candidate's folds are spread over the workers if its first fit spent this share of its time training."""


def gpus_to_fill(settings: SearchSettings, devices: Sequence[str]) -> int:
    """Count the GPUs that an iteration trains on. Parallel tasks must all agree, whatever their own machines have."""
    if settings.parallel == 1:
        return 0 if list(devices) == [_CPU] else len(devices)
    return settings.parallel if settings.gpu.count or settings.gpu.devices else 0


def _cpu_workers() -> int:
    return min(joblib.cpu_count(), _MAX_CPU_WORKERS)


def concurrent_fits(devices: Sequence[str]) -> int:
    """Count the fits that can run at one time, whatever their family."""
    return _cpu_workers() if list(devices) == [_CPU] else min(len(devices), _cpu_workers())


def _failed_check(data: TrainingData, job: Job, store: MemberStore) -> Member | None:
    try:
        job.learner.check(data)
    except ModelError as error:
        raise_if_machine_fault(error, job.name)
        return store.put(job, Outcome(failure=str(error)))
    return None


def _is_slow_to_set_up(fit: Outcome) -> bool:
    return 0 < fit.history.seconds < _MIN_TRAINING_SHARE * fit.seconds


def _tasks(jobs: Sequence[Job]) -> list[list[Job]]:
    """Group the jobs that one worker runs in a row. Each worker that takes a network's fold must compile it."""
    tasks: list[list[Job]] = []
    for _, group in itertools.groupby(jobs, lambda job: job.name):
        folds = list(group)
        first_fit = folds[0].first_fit
        tasks += [folds] if first_fit and _is_slow_to_set_up(first_fit) else [[job] for job in folds]
    return tasks


def train_in_parallel(
    data: TrainingData,
    jobs: Sequence[Job],
    store: MemberStore,
    activity: str,
    seconds: float = math.inf,
    estimators: Estimators | None = None,
) -> list[Member]:
    """Train the jobs within a time limit. One that fails comes back with its failure.

    Families that cannot use a GPU have their own queue, so that no GPU waits for them. No result depends on the worker.
    """
    deadline = time.monotonic() + seconds
    members = {job.key: failed for job in jobs if (failed := _failed_check(data, job, store))}
    done = {job.key: 0.0 for job in jobs if job.key not in members}
    gpus = [] if data.device_report.devices == [_CPU] else data.device_report.devices
    cpus = [_CPU] * _cpu_workers()
    gpu_queue: deque[list[Job]] = deque()
    cpu_queue: deque[list[Job]] = deque()
    for task in _tasks([job for job in jobs if job.key in done]):
        (gpu_queue if gpus and task[0].learner.uses_gpu else cpu_queue).append(task)
    threads = joblib.cpu_count() // max(1, min(len(cpus), len(cpu_queue)))
    queue_lock, cancelled = threading.Lock(), threading.Event()

    def run(job: Job, device: str, seconds: float) -> None:
        def report(share: float) -> None:
            done[job.key] = share
            progress.advance(activity, sum(done.values()), len(done))

        members[job.key] = train_job(data, job, store, Budget(seconds, cancelled, report, threads), device, estimators)
        release_unused_memory()
        report(1.0)

    def work(device: str, queue: deque[list[Job]], workers: int) -> None:
        while True:
            with queue_lock:
                if not queue:
                    return
                # The tasks that are still queued need their share of the time too.
                seconds = (deadline - time.monotonic()) / math.ceil(len(queue) / workers)
                task = queue.popleft()
            for job in task:
                if cancelled.is_set():
                    return
                run(job, device, seconds / len(task))

    # The workers already fill the cores, and BLAS's rounding would depend on its threads.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(len(gpus) + len(cpus)) as pool:
        try:
            running = [pool.submit(work, device, gpu_queue, len(gpus)) for device in gpus]
            running += [pool.submit(work, device, cpu_queue, len(cpus)) for device in cpus]
            for worker in wait(running, return_when=FIRST_EXCEPTION).done:
                worker.result()
        finally:
            cancelled.set()
    return [members[job.key] for job in jobs]
