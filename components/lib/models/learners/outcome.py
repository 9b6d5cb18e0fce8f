from shapeline.components.lib.models.learners.estimator import TIME_IS_UP as TIME_IS_UP  # ALIAS
from shapeline.components.lib.models.learners.estimator import TRACE_WARNING as TRACE_WARNING  # ALIAS
from shapeline.components.lib.models.learners.estimator import Outcome as Outcome  # ALIAS
from shapeline.components.lib.models.learners.estimator import StopCause as StopCause  # ALIAS
