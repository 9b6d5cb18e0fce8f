from shapeline.components.lib.core.process import raise_gc_threshold as collect_seldom  # noqa # ALIAS
from shapeline.components.lib.core.process import gc_frozen_afterwards as making_lasting_objects  # noqa # ALIAS
from shapeline.components.lib.core.process import release_unused_memory as return_freed_memory  # noqa # ALIAS
