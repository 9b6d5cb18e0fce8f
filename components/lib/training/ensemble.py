from shapeline.components.lib.training.learner import Ensemble as Ensemble  # noqa # ALIAS
from shapeline.components.lib.training.learner import with_ancestors as with_ancestors  # ALIAS
from shapeline.components.lib.training.learner import member_modules as member_modules  # ALIAS
