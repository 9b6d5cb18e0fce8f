from shapeline.components.lib.dataset import dataset as conversion  # noqa # ALIAS
