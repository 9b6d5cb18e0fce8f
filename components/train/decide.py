from shapeline.components.train.step import check_decision as check_decision  # ALIAS
from shapeline.components.train.step import decide as decide  # ALIAS
