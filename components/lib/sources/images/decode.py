"""Reading one image file, checking it, and converting it if TensorFlow cannot decode its format."""

import io
import os
import re
import struct
import warnings
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from shapeline.components.lib.columns.cells import cell_text
from shapeline.components.lib.columns.image_header import FORMATS, IMAGE_ERRORS, open_image
from shapeline.components.lib.core import limits
from shapeline.components.lib.core.storage import Location, shown_name
from shapeline.components.lib.sources.batch import BadRow
from shapeline.components.lib.sources.formats.streams import reporting_damage

SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".avif", ".jp2",
    ".pbm", ".pgm", ".ppm", ".heic", ".heif", ".jxl",
)  # fmt: skip
"""The last three cannot be read. They are listed so that such a file is reported, and not skipped."""

OTHER_FORMATS = re.compile(rb"RIFF.{4}WEBP|II\*\0|MM\0\*|.{4}ftyp(avif|hei[cx]|mif1)", re.DOTALL)
"""How the usual image files that TensorFlow does not decode begin."""

_CONVERTED = ("WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
_EXPECTED = "a whole PNG, JPEG, BMP, GIF, WebP, TIFF, AVIF, JPEG 2000 or PNM file"


@dataclass(frozen=True)
class Unreadable:
    """Why there is no image. The fields but `detail` are those of `BadRow`."""

    detail: str
    reason: str = "undecodable_image"
    problem: str = "cannot be decoded"
    expected: str = _EXPECTED
    fix: str = "replace the file, convert it to PNG or JPEG, or remove it"

    def as_bad_row(self, row: int, column: str, cell: str, values: dict[str, str]) -> BadRow:
        return BadRow(
            row, self.reason, self.problem, self.expected, f"{cell} ({self.detail})", self.fix, column, values
        )


NOT_AN_IMAGE = Unreadable("not an image")


def not_found(detail: str) -> Unreadable:
    expected = "the path of an image file, relative to the table, or absolute, or an s3:// or gs:// URI"
    fix = "correct the path, or leave the cell blank"
    return Unreadable(detail, "file_not_found", "names a file that is not there", expected, fix)


def read_file(file: Location) -> bytes | Unreadable:
    absent = not_found(f"no file {cell_text(shown_name(file))}")
    if not file.is_remote and not file.is_file():
        return absent
    with reporting_damage(file, "a file"):
        try:
            with file.open_read() as stream:
                if (size := stream.seek(0, os.SEEK_END)) > limits.MAX_IMAGE_BYTES:
                    return _too_large(f"{size >> 20:,} MiB")
                stream.seek(0)
                return stream.read()
        except FileNotFoundError:
            return absent


def decodable(content: bytes) -> bytes | Unreadable:
    """Give the file itself if TensorFlow decodes it, and otherwise the same image as a PNG."""
    Image.init()
    try:
        with warnings.catch_warnings(action="ignore"):
            image = open_image(content, tuple(name for name in (*FORMATS, *_CONVERTED) if name in Image.OPEN))
            if image.width * image.height > limits.MAX_IMAGE_PIXELS:
                return _too_large(f"{image.width:,} by {image.height:,} pixels")
            if image.format in _CONVERTED or _is_unusual_bmp(content) or len(content) > limits.MAX_CELL_BYTES:
                return _converted(image)
            # Decoding finds a truncated file now, and not in the middle of training. A JPEG can do it at 1/8 size.
            image.draft(None, (1, 1))
            image.load()
            return content
    except Image.DecompressionBombError:
        return _too_large("too many pixels")
    except UnidentifiedImageError:
        if OTHER_FORMATS.match(content) or content.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")):
            return Unreadable("HEIC, JPEG XL or another format that cannot be read")
        return NOT_AN_IMAGE
    except IMAGE_ERRORS as error:
        return Unreadable(str(error))


def _too_large(detail: str) -> Unreadable:
    expected = f"at most {limits.MAX_IMAGE_PIXELS:,} pixels, in a file of at most {limits.MAX_IMAGE_BYTES >> 20} MiB"
    return Unreadable(detail, "image_too_large", "is too large an image", expected, "scale it down")


def _is_unusual_bmp(content: bytes) -> bool:
    """Whether it is one of those that `records.tf_images` refuses."""
    if not content.startswith(b"BM"):
        return False
    header, bits, compression, red_mask = struct.unpack_from("<14xI10xHI20xI", content.ljust(58)[:58])
    is_plain = compression == 0 and bits in (1, 4, 8, 24, 32)
    return header < 40 or not (is_plain or (compression, bits, red_mask) == (3, 32, 0xFF0000))


def _converted(image: Image.Image) -> bytes | Unreadable:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            fix = "save it with 8 or 16 bits, or give its pixels as an array"
            detail = "floats, or integers outside 0 to 65,535"
            return Unreadable(detail, "unknown_pixel_range", "has pixels of no known range", fix=fix)
        image = Image.fromarray(values.astype(np.uint16))
    elif image.mode not in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.mode in ("PA", "La", "RGBa") else "RGB")
    image.save(file := io.BytesIO(), "PNG", compress_level=1, icc_profile=None)
    if file.tell() > limits.MAX_CELL_BYTES and image.mode in ("L", "RGB"):
        image.save(file := io.BytesIO(), "JPEG", quality=95)
    if file.tell() > limits.MAX_CELL_BYTES:
        expected = f"at most {limits.MAX_CELL_BYTES >> 20} MiB as a PNG"
        detail = f"{file.tell() >> 20:,} MiB"
        return Unreadable(detail, "converted_image_too_large", "is too large once converted", expected, "scale it down")
    return file.getvalue()
