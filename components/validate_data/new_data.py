from shapeline.components.validate_data.step import validate_new_data as validate_new_data  # ALIAS
