"""What the docker runner runs in the GPU image before any step, if the spec requires a GPU. It takes `gpu` as JSON."""

import sys

from shapeline.components.lib.core.progress import listening
from shapeline.components.lib.training.options import GpuSettings
from shapeline.pipelines.console.events import EventWriter
from shapeline.pipelines.console.exits import exiting_on_error

if __name__ == "__main__":
    with exiting_on_error(), listening(EventWriter()):
        from shapeline.components.lib.training.devices import configure

        configure(GpuSettings.model_validate_json(sys.argv[1]))
