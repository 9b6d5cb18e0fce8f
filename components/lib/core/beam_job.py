from shapeline.components.lib.core.beam import run_job as run_job  # noqa # ALIAS
