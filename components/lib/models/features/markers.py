from shapeline.components.lib.models.features.raw import without_markers as without_markers  # ALIAS
