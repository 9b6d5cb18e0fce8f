"""A table of paths to pictures, from training to every way of predicting."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shapeline.components import load_dataset, load_model
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.scoring.job import write_predictions
from shapeline.components.lib.sources.options import DataOptions
from shapeline.pipelines import run

pytestmark = pytest.mark.slow

SPEC = """
name: stripes
data: {train: table.csv}
label: stripes
features: {photo: {kind: image}}
train: {epochs: 12}
search: {iterations: 0}
"""
STYLES = ["plain.png", "sideways.jpg", "alpha.png", "deep.png", "palette.bmp", "clear.gif"]


def stored(picture, style):
    """Store a black and white picture so that a viewer shows the same, but a bare decoder does not."""
    image, options = Image.fromarray(picture), {}
    if style == "sideways.jpg":
        image, options = image.rotate(90, expand=True), {"exif": Image.Exif(), "quality": 100}
        options["exif"][0x0112] = 6
    elif style == "alpha.png":
        image = Image.fromarray(np.stack([0 * picture, 255 - picture], axis=2))
    elif style == "deep.png":
        image = Image.fromarray(picture.astype(np.uint16) * 257)
    elif style in ("palette.bmp", "clear.gif"):
        image = Image.fromarray((picture == 0).astype(np.uint8))
        image.putpalette([255, 255, 255, 0, 0, 0])
        options = {"transparency": 0} if style == "clear.gif" else {}
    elif style == "exact.webp":
        options = {"lossless": True}
    image.save(file := io.BytesIO(), Image.registered_extensions()["." + style.partition(".")[2]], **options)
    return file.getvalue()


def stripes(across, random):
    lines = np.tile(random.permutation(np.repeat(np.array([0, 255], np.uint8), 6)), (12, 1))
    return np.ascontiguousarray(lines.T if across else lines)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0), []
    (folder / "img").mkdir()
    for number in range(240):
        across, style = number % 2, STYLES[number // 2 % len(STYLES)]
        (folder / f"img/{number}-{style}").write_bytes(stored(stripes(across, random), style))
        rows.append({"photo": f"img/{number}-{style}", "stripes": "across" if across else "down"})
    pd.DataFrame(rows).to_csv(folder / "table.csv", index=False)
    (folder / "spec.yaml").write_text(SPEC)
    run(folder / "spec.yaml", folder / "out")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "out")


def test_a_file_of_paths_and_a_frame_of_paths_are_scored_alike_and_rightly(folder, model, monkeypatch):
    trained = Location(folder / "out/model")
    write_predictions(trained, str(folder / "table.csv"), Location(folder / "p.csv"), DataOptions())
    table, from_file = pd.read_csv(folder / "table.csv"), pd.read_csv(folder / "p.csv")
    assert (from_file.prediction == table.stripes).mean() > 0.95
    monkeypatch.chdir(folder)
    np.testing.assert_allclose(model.predict(table).probability_down, from_file.probability_down, atol=1e-5)
    with pytest.raises(DataError, match=r"no file img/absent\.png"):
        model.predict(pd.DataFrame({"photo": ["img/absent.png"]}))


def test_one_picture_gets_one_prediction_however_it_is_stored_or_sent(folder, model, example):
    picture = stripes(True, np.random.default_rng(1))
    picture[:5] = picture.T[:5].copy()
    files = [stored(picture, style) for style in STYLES]
    logits = model.logits({"photo": [*files, stored(picture, "exact.webp"), stored(picture, "plain.tif")]})
    np.testing.assert_allclose(logits, logits[[0] * len(logits)], rtol=0.05, atol=0.05)
    saved = tf.saved_model.load(str(folder / "out/model/saved_model"))
    examples = [example(photo=[file]) for file in files]
    for served in (
        saved.signatures["serving_default"](photo=tf.constant(files)),
        saved.signatures["serve_examples"](examples=tf.constant(examples)),
    ):
        np.testing.assert_allclose(served["logits"], logits[: len(files)], atol=1e-4)


def test_load_dataset_gives_the_pictures_upright(folder):
    for row in load_dataset(folder / "out", "test"):
        colours, alpha = np.split(row["photo"].numpy() > 32768, [3], axis=2)
        is_white = colours[..., 0] | ~alpha[..., 0]
        assert (is_white == is_white[0]).all() == (row["stripes"] == "down")
