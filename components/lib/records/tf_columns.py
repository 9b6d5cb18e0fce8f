from shapeline.components.lib.records.tf_parser import TensorColumns as Columns  # noqa # ALIAS
