from shapeline.components.lib.sources.paths import locate as locate  # noqa # ALIAS
from shapeline.components.lib.sources.paths import resolve as resolve  # noqa # ALIAS
from shapeline.components.lib.sources.paths import root_of as root_of  # noqa # ALIAS
from shapeline.components.lib.sources.paths import shown_name as shown_name  # noqa # ALIAS
from shapeline.components.lib.sources.paths import takes_in as takes_in  # noqa # ALIAS
