from shapeline.components.lib.records.tf_reader import read_tables as read_tables  # ALIAS
