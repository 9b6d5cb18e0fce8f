from shapeline.components.lib.models.features.tokens import TokenEncoder as Tokens  # noqa # ALIAS
