from shapeline.components.lib.models.families.networks.dry_run import find_link as find_link  # noqa # ALIAS
from shapeline.components.lib.models.families.networks.dry_run import dry_run as rehearse  # noqa # ALIAS
