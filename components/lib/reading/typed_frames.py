from shapeline.components.lib.dataset.for_model import ModelReader as TypedFrames  # noqa # ALIAS
