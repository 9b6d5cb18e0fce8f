from shapeline.components.lib.models.families.networks.fit import FitConfig as Recipe  # noqa # ALIAS
from shapeline.components.lib.models.families.networks.fit import fit_config_for as recipe_for  # noqa # ALIAS
