from shapeline.components.lib.sources.images.decode import Unreadable as Unreadable  # noqa # ALIAS
from shapeline.components.lib.sources.images.decode import read_file as read_file  # noqa # ALIAS
