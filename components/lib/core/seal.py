from shapeline.components.lib.core.hashing import Checksums as Seal  # noqa # ALIAS
from shapeline.components.lib.core.hashing import find_damage as find_damage  # noqa # ALIAS
