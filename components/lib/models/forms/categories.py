from shapeline.components.lib.models.features.categories import CategoryEncoder as Categories  # noqa # ALIAS
