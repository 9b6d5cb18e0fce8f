"""A JPEG is judged as decoding all of it would judge it."""

import io

import numpy as np
import pytest
from PIL import Image

from shapeline.components.lib.columns.image_header import IMAGE_ERRORS
from shapeline.components.lib.sources.images.decode import Unreadable, decodable


def jpeg(**options):
    pixels = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def decodes_whole(file):
    try:
        Image.open(io.BytesIO(file)).load()
    except IMAGE_ERRORS:
        return False
    return True


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_damage_anywhere_gets_the_verdict_of_a_whole_decoding(options):
    file, random, verdicts = jpeg(**options), np.random.default_rng(0), set()
    for place in range(0, len(file), 11):
        marker = bytes([0xFF, random.integers(256)])
        cut, zeroed = file[:place], file[:place].ljust(len(file), b"\0")
        for damaged in (cut, zeroed, cut + marker + file[place + 2 :], cut + file[place + 40 :]):
            verdicts.add(is_whole := decodes_whole(damaged))
            assert isinstance(decodable(damaged), Unreadable) != is_whole, place
    assert verdicts == {True, False}
