from shapeline.components.lib.schema.kinds import is_entity_id as names_an_entity  # noqa # ALIAS
