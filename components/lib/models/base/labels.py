from shapeline.components.lib.models.base.heads import check_class_weights as check_class_weights  # ALIAS
from shapeline.components.lib.tasks import task_of  # ALIAS

label_values = lambda rows, contract: task_of(contract).label_values(rows, contract)  # noqa # ALIAS
