from shapeline.components.lib.core.process import map_in_threads as map_in_threads  # ALIAS
