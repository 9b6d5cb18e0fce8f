import numpy as np
import pytest

from shapeline.components.lib.core.contract import Encoder, Feature
from shapeline.components.lib.core.errors import SpecError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.pretrained.backbones import encoder_of
from shapeline.components.lib.pretrained.cache import EmbeddingCache
from shapeline.components.lib.pretrained.files import with_encoder


def test_a_later_step_encodes_only_values_that_are_new_to_that_encoder(tmp_path):
    seen = []

    def length(feature, values):
        seen.extend(values.numpy())
        return tf.cast(tf.strings.length(values)[:, None], tf.float32)

    def step(digest, texts):
        seen.clear()
        feature = Feature(name="note", dtype="string", pretrained=Encoder(source="/encoder", digest=digest))
        embeddings = EmbeddingCache([feature], length, Location(tmp_path))
        np.testing.assert_equal(embeddings({"note": tf.constant(texts)})["note"][:, 0].numpy(), list(map(len, texts)))
        embeddings.write(Location(tmp_path))
        return seen

    assert step("first", ["a", "bb", "a", ""]) == [b"a", b"bb", b""]
    assert step("first", ["ccc", "bb", "a\0"]) == [b"ccc", b"a\0"]
    assert step("second", ["a"]) == [b"a"]


def test_weights_that_changed_during_a_run_are_refused(encoder_folder):
    pytest.importorskip("huggingface_hub", reason="needs the pretrained extra")
    folder = encoder_folder("text")
    feature = with_encoder(Feature(name="note", dtype="string"), str(folder), None)
    (folder / "model.safetensors").write_bytes(b"others")
    with pytest.raises(SpecError, match="have changed since"):
        encoder_of(feature)
