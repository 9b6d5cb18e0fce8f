from shapeline.components.lib.families.networks.design import FitConfig as FitConfig  # ALIAS
