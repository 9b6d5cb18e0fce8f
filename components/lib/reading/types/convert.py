from shapeline.components.lib.dataset.convert import Converted as Converted  # noqa # ALIAS
