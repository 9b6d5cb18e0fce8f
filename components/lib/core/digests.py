from shapeline.components.lib.core.hashing import digest as digest  # noqa # ALIAS
from shapeline.components.lib.core.hashing import derive_seed as derive_seed  # noqa # ALIAS
