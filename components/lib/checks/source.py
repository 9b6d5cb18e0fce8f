from shapeline.components.lib.checks.new_data import check_files as check_source  # noqa # ALIAS
