import os
import subprocess
import sys

import pytest

from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources import registry
from shapeline.components.lib.sources.registry import FileSource
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.kubeflow.upload import local_paths
from shapeline.pipelines.runners.docker_mounts import container_options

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


def test_data_that_is_no_file_is_reused_by_its_fingerprint_and_neither_mounted_nor_uploaded(project, monkeypatch):
    table = str(project.folder / "train.csv")
    monkeypatch.setitem(registry.SOURCES, "shelf", lambda _location, options: FileSource(table, options))
    spec, ran = load_spec(project.spec, ["data={train: 'shelf://penguins'}"]), []
    for new_rows in ([], [], ["Adelie,Dream,40.1,18.2,190,3800,male,2008"]):
        for row in new_rows:
            project.append_row(row)
        run(spec, project.out, until="ingest")
        ran.append(project.ran())
    assert ran == [["ingest"], [], ["ingest"]]
    assert local_paths(spec) == {}
    mounts = container_options(spec, Location(project.out), is_rootless=False)["mounts"]
    assert [mount["Source"] for mount in mounts if str(project.folder) in mount["Source"]] == [str(project.out)]
