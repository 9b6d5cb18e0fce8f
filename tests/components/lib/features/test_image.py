import io

import numpy as np
import pytest
from PIL import Image

from shapeline.components.lib.features.image import ImageResizer
from shapeline.components.lib.training import prepare

ROWS = 50


@pytest.fixture(scope="module")
def photos(make_records):
    def photo(shade):
        Image.new("RGB", (1000, 800), (shade, 0, 0)).save(file := io.BytesIO(), "JPEG")
        return file.getvalue()

    columns = {"photo": [photo(5 * number) for number in range(ROWS)], "y": np.arange(ROWS) % 2}
    return make_records(columns, "binary", (0, 1), kinds={"photo": "image"})[0]


@pytest.fixture
def decoded(monkeypatch):
    files, decode = [], ImageResizer.__call__
    monkeypatch.setattr(ImageResizer, "__call__", lambda self, raw: files.extend(raw.numpy()) or decode(self, raw))
    return files


def test_each_photo_is_decoded_once(photos, open_data, decoded, monkeypatch):
    # It holds every photo's pixels, and only a few of the files.
    monkeypatch.setattr(prepare, "_SAMPLE_BYTES", 16 << 20)
    with open_data(photos, image_size=8):
        assert len(decoded) == len(set(decoded)) == ROWS


def test_of_more_photos_than_the_sample_holds_only_a_few_are_decoded_twice(photos, open_data, decoded, monkeypatch):
    monkeypatch.setattr(prepare, "_SAMPLE_ROWS", 4)
    with open_data(photos, image_size=8) as data:
        assert len(set(decoded)) == ROWS < len(decoded) <= ROWS + 5
        assert data.prepared.train.count == 40
