import numpy as np
import pyarrow as pa

from shapeline.components.lib.core.contract import Contract
from shapeline.components.lib.models.base.heads import check_class_weights as check_class_weights  # ALIAS
from shapeline.components.lib.tasks import task_of
from shapeline.components.lib.tasks.labels import row_weights as row_weights  # ALIAS


def label_values(rows: pa.Table, contract: Contract) -> np.ndarray:
    return task_of(contract).label_values(rows, contract)
