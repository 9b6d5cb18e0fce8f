from shapeline.components.lib.models.features.raw import PackedInputs as Blocks  # noqa # ALIAS
