from shapeline.components.lib.models.held_out import HeldOut as HeldOut  # ALIAS
