from shapeline.components.lib.models.families.networks.design import Design as Design  # ALIAS
