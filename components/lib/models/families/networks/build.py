from shapeline.components.lib.models.families.networks.network import BUILDING as BUILDING  # ALIAS
from shapeline.components.lib.models.families.networks.network import seeded as seeded  # ALIAS
from shapeline.components.lib.models.families.networks.towers import build_design as build_design  # ALIAS
