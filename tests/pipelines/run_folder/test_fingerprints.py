import os
import subprocess
import sys

import pytest

from shapeline.components.lib.core.storage import Location

PRINT_KEY = """
import sys
from shapeline.components.api.catalog import load_step
from shapeline.pipelines.run_folder.fingerprints import program_digest
print(program_digest(load_step("ingest")))
assert "acme" not in sys.modules
"""


@pytest.mark.slow
def test_the_key_follows_a_plug_ins_code_and_version_without_importing_it(tmp_path):
    site = Location(tmp_path)

    def key_after_writing(path, text):
        (site / path).write_text(text)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([site.uri, *sys.path])}
        return subprocess.check_output([sys.executable, "-c", PRINT_KEY], env=environment)

    (site / "acme/__init__.py").write_text("")
    (site / "acme.dist-info/entry_points.txt").write_text("[shapeline.families]\nridge = acme.models:Ridge\n")
    first = key_after_writing("acme.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    assert key_after_writing("acme/notes.txt", "no code") == first
    edited = key_after_writing("acme/solvers/exact.py", "PENALTY = 2")
    upgraded = key_after_writing("acme.dist-info/METADATA", "Name: acme\nVersion: 2\n")
    assert len({first, edited, upgraded}) == 3
