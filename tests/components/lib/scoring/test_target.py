import pytest

from shapeline.components.lib.core.contract import Contract, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.target import file_target, job_target, refuse_training_data


@pytest.fixture
def data(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/data.csv").write_text("x\n1\n")
    return tmp_path / "in/data.csv"


@pytest.mark.parametrize(
    ("out", "reason"),
    [
        ("in/data.csv", "is the data"),
        ("link.csv", "is the data"),
        (".", "not a plain file"),
        ("p.xlsx", "format"),
        ("p.json", "format"),
        ("p.csv.gz", "format"),
        ("P.JSONL.ZST", "format"),
        ("p.feather", "format"),
        ("p.xls", "format"),
    ],
)
def test_a_file_that_would_do_harm_or_mislead_is_refused(tmp_path, data, out, reason):
    (tmp_path / "link.csv").symlink_to(data)

    with pytest.raises(SpecError, match=reason):
        file_target(Location(tmp_path / out), str(data))


@pytest.mark.parametrize(
    ("out", "format", "file"),
    [
        ("2024.05.01", None, "2024.05.01/predictions.csv"),
        ("out", "jsonl", "out/predictions.jsonl"),
        ("P.Parquet", None, "P.Parquet"),
        ("out", "tsv", "out/predictions.tsv"),
        ("in", None, "in/predictions.csv"),
    ],
)
def test_a_job_writes_to_a_file_by_its_suffix_and_otherwise_into_a_folder(tmp_path, data, out, format, file):
    assert job_target(Location(tmp_path / out), format, str(data)).file == Location(tmp_path / file)


@pytest.mark.parametrize(("source", "out"), [("in", "in/scores"), ("in/*.csv", "in"), ("in/**/*.csv", "in/a/p.csv")])
def test_a_job_never_adds_to_its_own_data(tmp_path, data, source, out):
    with pytest.raises(SpecError, match="inside the data"):
        job_target(Location(tmp_path / out), None, str(tmp_path / source))


@pytest.mark.parametrize(
    ("name", "content", "is_replaced"),
    [
        ("p.csv", b"id,prediction,probability_a,probability_b,no_prediction_reason\n", True),
        ("p.csv", b"prediction,prediction_low,prediction_high\n1,0,2\n", True),
        ("p.tsv", b"a,b\tprediction\tprobability_a,b\n", True),
        ("p.tsv", b"id,prediction\n", True),
        ("p.tsv", b"id,prediction\tnotes\n", False),
        ("p.jsonl", b'{"id":1,"prediction":2.5}\n', True),
        ("p.csv", b"id,prediction,probability_a,what_happened\n", False),
        ("p.csv", b"prediction,probability_a,explained,base,feature_1,contribution_1,no_prediction_reason\n", True),
        ("p.csv", b"prediction,feature_1,feature_2\n", False),
        ("p.csv", b"id,probability_of_rain\n", False),
        ("p.csv", b"\xff\0\n", False),
        ("p.jsonl", b"[1]\n", False),
        ("p.parquet", b"not Parquet at all", False),
    ],
)
def test_a_job_replaces_only_predictions(tmp_path, data, name, content, is_replaced):
    out = Location(tmp_path / name)
    out.write_bytes(content)

    if is_replaced:
        assert job_target(out, None, str(data)).file == out
    else:
        with pytest.raises(SpecError, match="not an earlier scoring's"):
            job_target(out, None, str(data))


def test_the_command_replaces_only_predictions_and_never_adds_to_its_data_or_a_model(tmp_path, data):
    for name, content in {"train.csv": "x,y\n", "earlier.csv": "prediction\n", "models/1/saved_model.pb": "?"}.items():
        Location(tmp_path / name).write_text(content)
    refused = {
        "train.csv": "not an earlier scoring's",
        "in/scores.csv": "inside the data",
        "models/1/saved_model.pb": "inside the model",
        "models/1/variables/p.csv": "inside the model",
    }
    for out, reason in refused.items():
        with pytest.raises(SpecError, match=reason):
            file_target(Location(tmp_path / out), str(data.parent))
    assert file_target(Location(tmp_path / "earlier.csv"), str(data.parent)).file.name == "earlier.csv"


def test_training_data_whose_label_is_named_prediction_is_not_taken_for_predictions(tmp_path, data):
    (tmp_path / "train.csv").write_text("x,prediction\n1,2\n")
    contract = Contract(features=[Feature(name=name, dtype="int64") for name in ("x", "prediction")])
    with pytest.raises(SpecError, match="training data"):
        refuse_training_data(file_target(Location(tmp_path / "train.csv"), str(data)), contract)
