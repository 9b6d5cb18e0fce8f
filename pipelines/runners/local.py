"""`--runner local`: every task in this process. KFP's own SubprocessRunner refuses container components."""

import gc

from shapeline.components.api.catalog import STEPS
from shapeline.components.lib.core.process import release_unused_memory
from shapeline.components.lib.step_api.kfp_executor import ExecutorInput
from shapeline.components.lib.training.options import GpuSettings
from shapeline.pipelines.graph.tasks import CompiledTask

from .step_command import run_step


class LocalExecutor:
    identity = "local"

    def __init__(self, gpu: GpuSettings | None) -> None:
        """`gpu` is None if the run ends before training."""
        self._unapplied_gpu = gpu

    def configure_devices(self) -> None:
        if self._unapplied_gpu:
            from shapeline.components.lib.training.devices import configure

            configure(self._unapplied_gpu)
            self._unapplied_gpu = None

    def execute(self, task: CompiledTask, given: ExecutorInput) -> None:
        """Call the entry point that the task's container would call, with the same arguments."""
        # All steps share this process, and a data step's first TensorFlow op would start the GPUs unconfigured.
        if STEPS[task.step.name].loads_tensorflow:
            self.configure_devices()
        command = task.command_for(given)
        name, *arguments = command[command.index("step") + 1 :]
        run_step(name, arguments)
        if task.step.name == "search":
            # Its traced networks are reference cycles, which hold the prepared rows.
            gc.collect()
        release_unused_memory()
