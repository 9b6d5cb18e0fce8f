from shapeline.components.lib.columns.image_header import read_image_header as pixels_of  # noqa # ALIAS
