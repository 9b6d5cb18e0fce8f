from shapeline.components.lib.models.base.heads import check_class_weights as check_class_weights  # ALIAS
