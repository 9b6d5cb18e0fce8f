import os

import pytest
from hypothesis import settings

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One worker takes a whole folder, so that the run that its tests share is made once.
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
