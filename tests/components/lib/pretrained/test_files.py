import importlib.util
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.pretrained.config import ImageConfig, read_config
from shapeline.components.lib.pretrained.files import with_encoder

constants = pytest.importorskip("huggingface_hub.constants", reason="needs the pretrained extra")

NOTE = Feature(name="note", dtype="string", kind="category")
PHOTO = Feature(name="photo", dtype="uint8", shape=(None, None, 3), kind="image", encoded_image=True)
PIXELS = Feature(name="pixels", dtype="uint8", shape=(28, 28))


def modules(*names):
    return [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", *names)]


@pytest.mark.parametrize(("feature", "kind"), [(NOTE, "text"), (PHOTO, "image"), (PIXELS, "image")])
def test_the_encoder_decides_the_kind(encoder_folder, feature, kind):
    folder = str(encoder_folder(kind))
    chosen = with_encoder(feature, folder, None)
    assert (chosen.kind, chosen.pretrained.source) == (kind, folder)


@pytest.mark.parametrize(
    ("feature", "declared", "kind", "message"),
    [
        (PHOTO, "image", "text", "has the kind image, and .* is an encoder for the kind text"),
        (PHOTO, None, "text", "found +image files"),
        (NOTE, None, "image", "set features.note.kind: image"),
        (Feature(name="age", dtype="int64"), None, "text", "one string in each row"),
        (Feature(name="tags", dtype="string", shape=(None,)), None, "text", r"string of shape \[null\]"),
        (Feature(name="scan", dtype="float32", shape=(9, 9)), None, "image", "set features.scan.dtype: uint8"),
    ],
)
def test_a_feature_that_the_encoder_cannot_read_is_refused(encoder_folder, feature, declared, kind, message):
    with pytest.raises(SpecError, match=message):
        with_encoder(feature, str(encoder_folder(kind)), declared)


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({"config.json": {"model_type": "gpt2"}}, "the architecture gpt2"),
        ({"config.json": {"model_type": None, "architecture": "resnet50d"}}, "the architecture resnet50d"),
        ({"config_sentence_transformers.json": {"default_prompt_name": "gone"}}, "a configuration that is damaged"),
        ({"config.json": {"hidden_act": "relu"}}, "relu"),
        ({"config.json": {"position_embedding_type": "relative_key"}}, "relative_key"),
        ({"tokenizer.json": {"model": {"type": "Unigram"}}}, "Unigram"),
        ({"tokenizer.json": {"added_tokens": [{"content": "covid"}]}}, "'covid'"),
        ({"tokenizer.json": {"added_tokens": 3}}, "a configuration that is damaged"),
        ({"modules.json": modules("Dense")}, "Dense"),
        (
            {"modules.json": modules("Pooling"), "1_Pooling/config.json": {"pooling_mode_lasttoken": True}},
            "pooling_mode_lasttoken",
        ),
    ],
)
def test_a_model_that_we_would_not_run_as_it_was_trained_is_refused(encoder_folder, changes, found):
    with pytest.raises(SpecError, match=f"found +{found}"):
        with_encoder(NOTE, str(encoder_folder("text", changes)), None)


def test_pooling_and_length_follow_the_configuration(encoder_folder):
    plain = read_config(encoder_folder("text"), "plain")
    assert (plain.pooling, plain.unit_length, plain.max_tokens) == ("mean", False, 512)
    changes = {
        "modules.json": modules("Pooling", "Normalize"),
        "1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "sentence_bert_config.json": {"max_seq_length": 128},
    }
    tuned = read_config(encoder_folder("text", changes), "tuned")
    assert (tuned.pooling, tuned.unit_length, tuned.max_tokens) == ("cls", True, 128)


def test_only_a_default_prompt_is_applied_and_changes_the_digest(encoder_folder):
    def read(name, default=None):
        prompts = {"prompts": {"query": "query: "}, "default_prompt_name": default}
        folder = encoder_folder("text", {} if name == "plain" else {"config_sentence_transformers.json": prompts}, name)
        return read_config(folder, name).prompt, with_encoder(NOTE, str(folder), None).pretrained.digest

    plain, offered, applied = read("plain"), read("offered"), read("applied", "query")
    assert plain == offered and plain[0] == ""
    assert applied[0] == "query: " and applied[1] != plain[1]


def test_pixels_follow_the_configuration(encoder_folder):
    assert read_config(encoder_folder("image"), "timm") == ImageConfig((224, 224), 256, True, (127.5,), (127.5,))
    changes = {
        "config.json": {"model_type": "vit"},
        "preprocessor_config.json": {"size": 384, "image_mean": [0.5], "image_std": [0.2]},
    }
    assert read_config(encoder_folder("image", changes), "vit") == ImageConfig((384, 384), None, False, (127.5,), (51,))


def test_a_folder_that_is_missing_or_has_no_weights_is_refused(encoder_folder, tmp_path):
    with pytest.raises(SpecError, match="no such folder"):
        with_encoder(NOTE, str(tmp_path / "missing"), None)
    (encoder_folder("text") / "model.safetensors").unlink()
    with pytest.raises(SpecError, match=r"has no model\.safetensors"):
        with_encoder(NOTE, str(tmp_path / "encoder"), None)


def test_without_the_extra_the_error_says_how_to_install_it(encoder_folder, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "keras_hub" else find(name))
    with pytest.raises(SpecError, match=r'pip install ".\[pretrained\]"'):
        with_encoder(NOTE, str(encoder_folder("text")), None)


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    return lambda port: monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{port}")


class _EmptyHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()


def test_an_unknown_name_is_said_to_be_unknown(hub_at):
    with HTTPServer(("127.0.0.1", 0), _EmptyHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub_at(server.server_port)
        with pytest.raises(SpecError, match=r"has no model 'models/mine'[\s\S]*\./models/mine"):
            with_encoder(NOTE, "models/mine", None)
        server.shutdown()


def test_with_no_network_the_error_says_how_to_bring_the_files(hub_at):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub_at(deaf.getsockname()[1])
        with pytest.raises(SpecError, match=r"could not be downloaded[\s\S]*hf download model --revision refs/pr/1"):
            with_encoder(NOTE, "model@refs/pr/1", None)


def test_a_folder_in_object_storage_is_the_same_encoder(encoder_folder, bucket):
    folder = encoder_folder(
        "text", {"modules.json": modules("Pooling"), "1_Pooling/config.json": {"pooling_mode": "max"}}
    )
    for file in folder.rglob("*.*"):
        bucket.put(f"encoder/{file.relative_to(folder)}", file.read_bytes())
    stored = with_encoder(NOTE, f"{bucket.uri}/encoder", None).pretrained
    assert stored.source == f"{bucket.uri}/encoder"
    assert stored.digest == with_encoder(NOTE, str(folder), None).pretrained.digest
