from shapeline.components.lib.core.process import is_verbose as is_verbose  # noqa # ALIAS
from shapeline.components.lib.core.process import import_quietly as import_quietly  # noqa # ALIAS
from shapeline.components.lib.core.process import configure_own_process as configure_own_process  # noqa # ALIAS
