from shapeline.components.lib.models.features.image import ImageFiles as ImageFiles  # ALIAS
