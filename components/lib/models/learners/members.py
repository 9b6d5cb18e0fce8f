from shapeline.components.lib.models.learners.ensemble import Ensemble as Ensemble  # ALIAS
from shapeline.components.lib.models.learners.ensemble import with_ancestors as with_ancestors  # ALIAS
from shapeline.components.lib.models.learners.learner import Job as Job  # ALIAS
from shapeline.components.lib.models.learners.learner import Member as Member  # ALIAS
from shapeline.components.lib.models.learners.training import MemberStore as MemberStore  # ALIAS
