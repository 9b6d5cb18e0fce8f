from shapeline.components.lib.core.storage import display_path as display_path  # noqa # ALIAS
