"""One small run with a text encoder from the hub and an image encoder from a folder."""

import io
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import erf, softmax
from sklearn.datasets import load_sample_image

from shapeline.components import load_model
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.pretrained.backbones import encoder_of, import_keras_hub
from shapeline.components.lib.pretrained.cache import EmbeddingCache
from shapeline.components.lib.pretrained.files import with_encoder
from shapeline.pipelines import run

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "train": {"animal": "dog cat horse cow sheep goat lion bear", "food": "bread soup rice cake pasta cheese pie stew"},
    "test": {"animal": "tiger wolf zebra giraffe", "food": "pizza noodles pudding sandwich"},
}
MODEL = """
import keras

def build(inputs, outputs):
    assert {name: each.shape[1:] for name, each in inputs.items()} == {"note": (384,), "photo": (512,)}
    return keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Concatenate()(list(inputs.values()))))
"""


def _png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def ran(minilm, resnet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    for index in range(3):
        (folder / f"{index}.png").write_bytes(_png(load_sample_image("china.jpg")[index * 99 :, :50][:60]))
    for split, words in WORDS.items():
        phrases = ("I like the {}", "what a {}!", "{}", "this is about a {}, and nothing else")
        rows = [(each.format(word), topic) for topic in words for word in words[topic].split() for each in phrases]
        frame = pd.DataFrame(rows, columns=["note", "topic"])
        frame["photo"] = np.resize(["0.png", "1.png", "2.png", None], len(frame))
        frame.to_csv(folder / f"{split}.csv", index=False)
    (folder / "models").mkdir()
    (folder / "models/resnet").symlink_to(resnet)
    (folder / "mine.py").write_text(MODEL)
    spec = {
        "name": "topics",
        "data": {"train": "train.csv", "test": "test.csv"},
        "label": "topic",
        "features": {"note": {"pretrained": MINILM}, "photo": {"kind": "image", "pretrained": "models/resnet"}},
        "train": {"model": "mine.py:build", "epochs": 20, "learning_rate": 0.01},
        "search": {"iterations": 1, "epochs": 5, "folds": 1},
        "push": {"to": "pushed"},
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))

    notes, start = [], EmbeddingCache.__init__

    def watched(self, features, embed, known=None):
        def noting(feature, values):
            notes.extend(values.numpy() if feature.name == "note" else [])
            return embed(feature, values)

        start(self, features, noting, known)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EmbeddingCache, "__init__", watched)
        run(folder / "spec.yaml", folder / "run")
    model = load_model(folder / "pushed")
    return SimpleNamespace(folder=folder, encoded_notes=notes, model=model, contract=model.card.contract)


def test_it_knows_words_that_no_train_row_has(ran):
    assert json.loads((ran.folder / "run/metrics.json").read_text())["test"]["accuracy"] > 0.9


def test_the_contract_pins_the_commit(ran, minilm):
    assert ran.contract.feature("note").pretrained.source == f"{MINILM}@{minilm.name}"


def test_training_search_and_evaluation_encode_each_row_once(ran):
    notes = pd.concat(pd.read_csv(ran.folder / f"{split}.csv") for split in WORDS)["note"]
    assert sorted(each.decode() for each in ran.encoded_notes if each.decode() in set(notes)) == sorted(notes)


def test_the_model_holds_the_weights_once_and_no_embeddings(ran, minilm, resnet):
    weights = sum((each / "model.safetensors").stat().st_size for each in (minilm, resnet))
    for model in (ran.folder / "run/model", ran.folder / "pushed/1"):
        files = [file for file in model.rglob("*") if file.is_file()]
        assert 0.9 < sum(file.stat().st_size for file in files) / weights < 1.15
        assert not [file for file in files if "embeddings" in file.name]


def test_tensorflow_alone_serves_raw_text_and_image_files(ran):
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["tensorflow_text", "keras_hub", "tokenizers", "shapeline"]))
import tensorflow as tf
serve = tf.saved_model.load("pushed/1").signatures["serving_default"]
note, photo = tf.constant(["a Hungry wolf", "", "pizza"]), tf.constant([open("1.png", "rb").read(), b"", b""])
assert serve(note=note[:0], photo=photo[:0])["logits"].shape == (0, 1)
print(json.dumps(serve(note=note, photo=photo)["logits"].numpy().tolist()))
"""
    served = subprocess.run([sys.executable, "-c", script], cwd=ran.folder, capture_output=True, text=True)
    assert served.returncode == 0, served.stderr
    rows = {"note": ["a Hungry wolf", None, "pizza"], "photo": [str(ran.folder / "1.png"), None, None]}
    np.testing.assert_allclose(json.loads(served.stdout), ran.model.logits(pd.DataFrame(rows)), atol=1e-4)


def _minilm_in_numpy(weights, ids, layers=6, first_pooled=0):
    def dense(values, name):
        return values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normed(values, name):
        centred = values - values.mean(axis=1, keepdims=True)
        return centred / centred.std(axis=1, keepdims=True) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    places = {"word": ids, "position": np.arange(len(ids)), "token_type": 0}
    states = sum(weights[f"embeddings.{name}_embeddings.weight"][rows] for name, rows in places.items())
    states = normed(states, "embeddings.LayerNorm")
    for layer in (f"encoder.layer.{index}" for index in range(layers)):
        query, key, value = (
            dense(states, f"{layer}.attention.self.{name}").reshape(-1, 12, 32).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        seen = (softmax(query @ key.swapaxes(1, 2) / np.sqrt(32), axis=2) @ value).swapaxes(0, 1).reshape(-1, 384)
        states = normed(states + dense(seen, f"{layer}.attention.output.dense"), f"{layer}.attention.output.LayerNorm")
        inner = dense(states, f"{layer}.intermediate.dense")
        inner = inner * (1 + erf(inner / np.sqrt(2))) / 2
        states = normed(states + dense(inner, f"{layer}.output.dense"), f"{layer}.output.LayerNorm")
    mean = states[first_pooled:].mean(axis=0)
    return mean / np.linalg.norm(mean)


def test_a_text_gets_the_models_embedding_whatever_stands_beside_it(ran, minilm):
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer, Truncation

    texts = ["My card is lost.", "Où est ma carte ?", "Top up, please", "a long story, " * 100, "My card is lost.", "a"]
    embed = encoder_of(ran.contract.feature("note")).embed
    together = embed(tf.constant([*texts, ""])).numpy()
    assert np.isnan(together[-1]).all()
    np.testing.assert_allclose(together[:-1], [embed(tf.constant([text]))[0] for text in texts], atol=1e-6)

    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json")).compile()
    weights = load_file(minilm / "model.safetensors")
    encodings = tokenizer.encode_batch(texts, padding=None, truncation=Truncation(256))
    # KerasHub's BERT approximates the GELU.
    np.testing.assert_allclose(together[:-1], [_minilm_in_numpy(weights, each.ids) for each in encodings], atol=1e-3)


def test_a_bert_with_a_prompt_one_token_type_and_no_pooler(minilm, tmp_path):
    from safetensors.numpy import load_file, save_file
    from tokenizers import Tokenizer

    folder = shutil.copytree(minilm, tmp_path / "bert", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = {key: value for key, value in load_file(minilm / "model.safetensors").items() if "pooler" not in key}
    weights["embeddings.token_type_embeddings.weight"] = weights["embeddings.token_type_embeddings.weight"][:1]
    save_file(weights, folder / "model.safetensors")
    for name, changes in {
        "config.json": {"num_hidden_layers": 1, "type_vocab_size": 1},
        "config_sentence_transformers.json": {"prompts": {"query": "the query: "}, "default_prompt_name": "query"},
        "1_Pooling/config.json": {"include_prompt": False},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    feature = with_encoder(Feature(name="note", dtype="string"), str(folder), None)
    found, missing = encoder_of(feature).embed(tf.constant(["My card is lost.", ""])).numpy()

    tokenizer = Tokenizer.from_file(str(minilm / "tokenizer.json")).compile()
    [encoding] = tokenizer.encode_batch(["the query: My card is lost."], padding=None)
    expected = _minilm_in_numpy(weights, encoding.ids, layers=1, first_pooled=len(["[CLS]", "the", "query", ":"]))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert np.isnan(missing).all()


def test_a_picture_is_scaled_cropped_and_normalised_as_the_model_expects(ran, resnet):
    photo, feature = load_sample_image("flower.jpg"), ran.contract.feature("photo")
    cropped = np.asarray(Image.fromarray(photo).resize((352, 235), Image.BICUBIC))[6:230, 64:288]
    pixels = (cropped / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = np.mean(import_keras_hub().models.Backbone.from_preset(str(resnet))(pixels[None]), axis=(0, 1, 2))

    grey = photo[..., 1]
    found, from_grey_file = encoder_of(feature).embed(tf.constant([_png(photo), _png(grey)])).numpy()
    # Pillow rounds to whole values after each axis.
    assert np.linalg.norm(found - expected) < 0.04 * np.linalg.norm(expected)
    as_pixels = feature.model_copy(update={"encoded_image": False, "shape": grey.shape})
    np.testing.assert_allclose(encoder_of(as_pixels).embed(grey[None])[0], from_grey_file, atol=1e-4)


def test_an_explanation_encodes_each_value_once(ran, monkeypatch):
    encoded, start = [], EmbeddingCache.__init__

    def watched(self, features, embed):
        start(self, features, lambda feature, values: encoded.extend(values.numpy()) or embed(feature, values))

    rows = pd.DataFrame({"note": ["a hungry wolf", "pizza"], "photo": [str(ran.folder / "1.png"), None]})
    explainer, table = ran.model.explainer, ran.model.reader.table(rows)
    monkeypatch.setattr(EmbeddingCache, "__init__", watched)

    found = explainer.explain(table)

    values = [value for value in encoded if value]
    assert len(values) == len(set(values)) == 3
    predicted = ran.model.predict(rows)[found.explained[0]]
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), predicted, atol=1e-5)
