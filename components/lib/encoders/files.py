from shapeline.components.lib.pretrained.files import is_hub_name as is_hub_name  # noqa # ALIAS
from shapeline.components.lib.pretrained.files import files_in as files_in  # ALIAS
from shapeline.components.lib.pretrained.files import content_digest as content_digest  # ALIAS
