from shapeline.components.push.commands import list_versions as list_versions  # noqa # ALIAS
from shapeline.components.push.commands import VersionSummary as VersionSummary  # ALIAS
