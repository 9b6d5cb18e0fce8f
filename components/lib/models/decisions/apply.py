from shapeline.components.lib.models.decide import apply_decisions as apply_decisions  # ALIAS
from shapeline.components.lib.models.decision_rule import carry_decisions as carry_decisions  # ALIAS
