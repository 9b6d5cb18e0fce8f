import copy
import pickle
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from shapeline.components import load_model

PREDICT = """
import pickle
import pandas as pd
model = pickle.load(open("model.pickle", "rb"))
model.predict(pd.read_csv("test.csv")).to_parquet("predicted.parquet")
"""


@pytest.fixture
def rows(first_run):
    return pd.read_csv(first_run.folder / "test.csv")


def test_a_model_is_pickled_into_another_process_after_its_folder_is_deleted(finished, rows):
    model = load_model(finished.out)
    shutil.rmtree(finished.out)
    (finished.folder / "model.pickle").write_bytes(pickle.dumps(model))

    subprocess.run([sys.executable, "-c", PREDICT], check=True)

    pd.testing.assert_frame_equal(pd.read_parquet("predicted.parquet"), model.predict(rows))


def test_a_copy_keeps_its_report_and_a_member_stays_that_member(first_run, rows):
    model = load_model(first_run.out)
    member = load_model(first_run.out, model.members[-1])

    assert copy.deepcopy(model)._repr_html_() == model._repr_html_() is not None
    assert (copy.deepcopy(member).logits(rows) == member.logits(rows)).all()


def test_a_pushed_version_is_copied_without_the_files_that_could_reveal_rows(pushed_versions, first_run, rows):
    model = load_model(pushed_versions)
    private = [file.read_bytes() for file in (first_run.out / "model/private").iterdir()]

    pickles = pickle.dumps(model), pickle.dumps(load_model(first_run.out))

    pd.testing.assert_frame_equal(pickle.loads(pickles[0]).predict(rows), model.predict(rows))
    assert private and not any(content in pickled for content in private for pickled in pickles)
