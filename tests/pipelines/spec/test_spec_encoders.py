"""A pretrained encoder's folder counts as the run's data, and its hub name as no path."""

import json

import pytest

from shapeline.components.api.catalog import load_step
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines import load_spec, run
from shapeline.pipelines.kubeflow.upload import local_paths, staged
from shapeline.pipelines.run_folder.fingerprints import Fingerprints
from shapeline.pipelines.runners.docker_mounts import container_options


@pytest.fixture
def spec_with(tmp_path):
    def load(pretrained, **feature):
        (tmp_path / "t.csv").write_text("note,y\n" + "one,0\ntwo,1\n" * 20)
        features = {"note": {"pretrained": pretrained, **feature}}
        values = {"name": "t", "data": {"train": "t.csv"}, "label": "y", "features": features}
        (tmp_path / "spec.yaml").write_text(json.dumps(values))
        return load_spec(tmp_path / "spec.yaml")

    return load


def test_a_folder_is_relative_to_the_spec_and_wins_over_a_hub_name(spec_with, encoder_folder, tmp_path):
    assert spec_with("models/mine").encoders() == {"note": "models/mine"}
    folder = encoder_folder("text", name="models/mine")
    assert spec_with("models/mine").encoders() == {"note": str(folder)}
    assert spec_with("./mine").encoders() == {"note": f"{tmp_path}/mine"}
    encoder_folder("text", name="mine")
    assert spec_with("mine").encoders() == {"note": f"{tmp_path}/mine"}
    assert spec_with("s3://bucket/mine").encoders() == {"note": "s3://bucket/mine"}
    assert spec_with("models/mine", kind="ignore").encoders() == {}


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-uncased@v1.0", "owner/name@refs/pr/1"])
def test_every_form_of_hub_name_stays_as_written(spec_with, name):
    assert spec_with(name).encoders() == {"note": name}


def test_a_kind_that_no_encoder_reads_is_refused_with_the_spec(spec_with):
    with pytest.raises(SpecError, match="reads text or images, not the kind category"):
        spec_with("some/model", kind="category")


def test_a_wrong_encoder_stops_the_run_before_any_step(spec_with, encoder_folder, tmp_path):
    pytest.importorskip("huggingface_hub", reason="needs the pretrained extra")
    with pytest.raises(SpecError, match="is an encoder for the kind image"):
        run(spec_with(str(encoder_folder("image")), kind="text"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_reuse_notices_new_weights_and_no_other_file(spec_with, encoder_folder):
    folder, step = encoder_folder("text"), load_step("infer_schema")
    spec = spec_with("encoder")
    parameters = {"settings": spec.settings_for(step).model_dump_json()}
    seen = [Fingerprints(spec).of_parameters(step, parameters)]
    for name in ("README.md", "model.safetensors"):
        (folder / name).write_text("changed")
        seen.append(Fingerprints(spec).of_parameters(step, parameters))
    assert seen[0] == seen[1] != seen[2]


def test_containers_get_a_folder_or_else_the_hubs_cache(spec_with, encoder_folder, tmp_path, monkeypatch):
    def reach(spec):
        options = container_options(spec, Location(tmp_path / "out"), False)
        return options["network_mode"], {each["Source"]: each["ReadOnly"] for each in options["mounts"]}, options

    folder = encoder_folder("text")
    (folder / "model.safetensors").rename(tmp_path / "blob")
    (folder / "model.safetensors").symlink_to(tmp_path / "blob")
    network, read_only, _ = reach(spec_with("encoder"))
    assert network == "none" and read_only[str(folder)] and read_only[f"{tmp_path}/blob"]

    monkeypatch.setenv("HF_HUB_CACHE", cache := f"{tmp_path}/cache")
    network, read_only, options = reach(spec_with("some/model"))
    assert (network, read_only[cache], options["environment"]["HF_HUB_CACHE"]) == ("host", False, cache)


def test_an_upload_takes_what_is_read_of_a_folder_and_leaves_a_hub_name(spec_with, encoder_folder, tmp_path):
    (encoder_folder("text") / "pytorch_model.bin").write_text("the same weights again")
    copy = Location(staged(spec_with("encoder"), Location(tmp_path / "area")).encoders()["note"])
    assert copy.uri.startswith(f"{tmp_path}/area/")
    assert copy.names() == ["config.json", "model.safetensors", "tokenizer.json"]
    assert list(local_paths(spec_with("some/model"))) == ["data.train"]
