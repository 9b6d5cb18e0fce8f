from shapeline.components.lib.pretrained.files import kind_read_by as kind_read_by  # ALIAS
from shapeline.components.lib.pretrained.files import with_encoder as with_encoder  # ALIAS
