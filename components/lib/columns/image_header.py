"""The shape and dtype of an image, from its file's header and after EXIF rotation."""

import io
import struct
import warnings
from typing import NamedTuple

from PIL import ExifTags, Image

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError

FORMATS = ("PNG", "JPEG", "BMP", "GIF")
"""Those that TensorFlow decodes."""
IMAGE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)
_MAGIC = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"BM", b"GIF87a", b"GIF89a")
_CHANNELS = {"1": 1, "L": 1, "I": 1, "I;16": 1, "LA": 2, "RGBA": 4}


class ImageHeader(NamedTuple):
    dtype: str
    shape: tuple[int, int, int]


def open_image(content: bytes, formats: tuple[str, ...] = FORMATS) -> Image.Image:
    with warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(content), formats=formats)


def read_image_header(name: str, content: bytes) -> ImageHeader | None:
    """Give None if the bytes are not an image. `name` is the feature's, for errors."""
    if not content.startswith(_MAGIC):
        return None
    try:
        image = open_image(content)
    except IMAGE_ERRORS:
        return None
    if image.width * image.height > limits.MAX_IMAGE_PIXELS:
        raise DataError(
            f"An image of feature {name!r} is too large.",
            expected=f"at most {limits.MAX_IMAGE_PIXELS:,} pixels",
            found=f"{image.width:,} by {image.height:,}",
            fix="scale it down",
        )
    height, width = image.size if _is_sideways(image) else image.size[::-1]
    dtype = "uint16" if image.mode.startswith("I") else "uint8"
    return ImageHeader(dtype, (height, width, _CHANNELS.get(image.mode, 3)))


def _is_sideways(image: Image.Image) -> bool:
    # Image.getexif would decode a whole PNG, and would also heed XMP, which browsers and our decoder do not.
    exif = Image.Exif()
    try:
        with warnings.catch_warnings(action="ignore"):
            exif.load(image.info.get("exif", b""))
            return exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    except IMAGE_ERRORS:
        return False
