"""Every task has a pod of its own, which would pay again for TensorFlow's and TFDV's seconds of import."""

import subprocess
import sys

from shapeline.components.api.catalog import STEPS
from tests.conftest import Ended

NEED_TFDV = {"compute_statistics", "infer_schema", "validate_new_data"}
NEED_TENSORFLOW = {
    *("transform", "check_model", "check_pool", "train", "train_candidates", "select_candidate", "search"),
    *("decide", "evaluate", "refit", "predict"),
}

POD = """
import sys
from shapeline.components.lib.step_api import kfp_executor
from shapeline.pipelines.cli.app import main
kfp_executor._LAUNCHER_FOLDERS["minio"] = sys.argv.pop(1)
try:
    main()
finally:
    print("\\n", *sys.modules)
"""


def test_a_step_that_needs_neither_tensorflow_nor_tfdv_imports_neither(
    on_cluster, launcher, in_sqlite, local_run, tmp_path
):
    imported, in_this_process = {}, launcher.run_command

    def run_command(disk, *arguments):
        if (step := arguments[1]) in NEED_TFDV | NEED_TENSORFLOW:
            return in_this_process(disk, *arguments)
        ended = subprocess.run([sys.executable, "-c", POD, f"{disk}/", *arguments], capture_output=True, text=True)
        imported[step] = {name.partition(".")[0] for name in ended.stdout.splitlines()[-1].split()}
        return Ended(ended.returncode, "", ended.stderr)

    launcher.run_command = run_command
    in_sqlite.load("penguins", local_run.parent / "penguins.csv")
    (tmp_path / "rows.sql").write_text("SELECT * FROM penguins")
    keys = (f"data.train={tmp_path}/rows.sql", f"data.database={in_sqlite.url}", f"push.to={tmp_path}/models")
    keys += ("search.iterations=0", "positive_class=male", "evaluate.thresholds.accuracy=0.1")
    light = STEPS.keys() - NEED_TFDV - NEED_TENSORFLOW

    waited = on_cluster(*keys, anew={name.replace("_", "-") for name in light})

    assert waited.status == 0, waited.stderr
    heavy = {"tensorflow", "tensorflow_data_validation", "keras", "apache_beam", "kfp"}
    assert {step: modules & heavy for step, modules in imported.items()} == {step: set() for step in light}
    assert all("shapeline" in modules for modules in imported.values())
