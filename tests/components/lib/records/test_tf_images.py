"""TensorFlow's decoding, against Pillow as the viewer."""

import io
import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from shapeline.components.lib.columns.image_header import read_image_header
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.records.tf_images import decode_images, decode_resized, decoding_batch_size

pytestmark = pytest.mark.slow

RGBA = Image.fromarray(np.random.default_rng(0).integers(256, size=(3, 3, 4), dtype=np.uint8)).resize((21, 13))
RGB = RGBA.convert("RGB")
GREY, PALETTE = RGB.convert("L"), RGB.quantize(16)
SIZE = [13, 21]


def saved(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "a camera", 0x0112: orientation})
    return tags


def bmp(header_end, bits, compression, pixels):
    """Write the kinds that Pillow only reads, with the top row first."""
    header = struct.pack("<IiiHHI20x", 124, 21, -13, 1, bits, compression) + header_end
    return struct.pack("<2sI4xI", b"BM", 14 + len(header) + len(pixels), 14 + len(header)) + header + pixels


def viewed(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def feature(shape, dtype="uint8"):
    return Feature(name="photo", dtype=dtype, shape=shape, kind="image", encoded_image=True)


@pytest.fixture(scope="module")
def resized():
    return tf.function(
        lambda file: decode_resized(file, SIZE, 3), input_signature=[tf.TensorSpec([], tf.string)], autograph=False
    )


@pytest.fixture(scope="module")
def full_size():
    decode = tf.function(
        lambda files: decode_images(files, feature((None, None, 3))),
        input_signature=[tf.TensorSpec([1], tf.string)],
        autograph=False,
    )
    return lambda content: decode([content]).to_tensor()[0].numpy()


FILES = {
    **{f"PNG {mode}": saved(RGBA.convert(mode), "PNG") for mode in ("1", "L", "LA", "RGB", "RGBA")},
    **{f"JPEG {mode}": saved(RGB.convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")},
    **{f"BMP {mode}": saved(RGB.convert(mode), "BMP") for mode in ("1", "L", "P", "RGB", "RGBA")},
    **{f"GIF {mode}": saved(RGB.convert(mode), "GIF") for mode in ("1", "L", "P")},
    **{f"JPEG turned {n}": saved(RGB, "JPEG", exif=exif(n, "<>"[n % 2])) for n in range(10)},
    **{f"PNG turned {n}": saved(RGBA, "PNG", exif=exif(n, "<>"[n % 2])) for n in range(1, 9)},
    "JPEG progressive": saved(RGB, "JPEG", progressive=True, comment="Exif", icc_profile=bytes(70_000), exif=exif(6)),
    "JPEG of two pictures": saved(RGB, "MPO", save_all=True, append_images=[GREY], exif=exif(8)),
    "JPEG with broken EXIF": saved(RGB, "JPEG", exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "PNG palette": saved(PALETTE, "PNG"),
    "PNG palette with alpha": saved(RGBA.quantize(16), "PNG"),
    "PNG grey with a clear value": saved(GREY, "PNG", transparency=GREY.getpixel((3, 3))),
    "PNG with a clear colour": saved(RGB, "PNG", transparency=RGB.getpixel((3, 3))),
    "PNG drawn in alpha": saved(Image.merge("LA", [Image.new("L", GREY.size), GREY]), "PNG"),
    "GIF with a clear colour": saved(PALETTE, "GIF", transparency=3, comment="x" * 600),
    "GIF with its own palette": saved(PALETTE, "GIF", transparency=3, include_color_table=True),
    "GIF animated": saved(PALETTE, "GIF", save_all=True, append_images=[PALETTE.rotate(180)], loop=0),
    "BMP 4 bits": bmp(bytes(84) + bytes(range(0, 256, 4)), 4, 0, bytes(range(12 * 13))),
    "BMP with alpha": bmp(struct.pack("<4I68x", 255 << 16, 255 << 8, 255, 255 << 24), 32, 3, RGBA.tobytes()),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", FILES)
def test_a_picture_is_what_a_viewer_shows(name, resized, full_size):
    content, rounding = FILES[name], 1
    shown = np.asarray(viewed(content))
    assert read_image_header("photo", content).shape[:2] == shown.shape[:2]
    np.testing.assert_allclose(full_size(content).astype(int), shown, atol=rounding)
    np.testing.assert_allclose(resized(content), tf.image.resize(shown, SIZE, antialias=True), atol=rounding)


def test_a_white_drawing_in_alpha_is_shown_on_black(resized):
    content = saved(Image.merge("LA", [Image.new("L", GREY.size, 255), GREY]), "PNG")
    np.testing.assert_allclose(resized(content), GREY.convert("RGB"), atol=0.01)


@pytest.mark.parametrize("step", [1, 257])
def test_16_bits_keep_every_step(step, resized):
    values = np.asarray(GREY).astype(np.uint16) * step
    content = saved(Image.fromarray(values), "PNG")
    np.testing.assert_allclose(resized(content)[..., 0], values / 257, rtol=1e-5)
    np.testing.assert_array_equal(decode_images(tf.constant([content]), feature((13, 21), "uint16"))[0], values)


def test_colour_becomes_grey_by_its_brightness():
    np.testing.assert_allclose(decode_resized(FILES["PNG RGB"], SIZE, 1)[..., 0], GREY, atol=1)


@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_a_shape_with_alpha_keeps_it_and_makes_other_files_opaque(mode):
    files = tf.constant([FILES[f"PNG {mode}"], FILES["PNG 1"], FILES["JPEG L"]])
    expected = [Image.open(io.BytesIO(file)).convert(mode) for file in files.numpy()]
    np.testing.assert_allclose(decode_images(files, feature((13, 21, len(mode)))).numpy().astype(int), expected, atol=2)


@pytest.mark.parametrize(("form", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA")])
def test_a_large_picture_is_reduced_as_a_viewer_reduces_it(form, mode, resized):
    content = saved(RGBA.convert(mode).resize((1300, 2100)), form, exif=exif(6), compress_level=1)
    np.testing.assert_allclose(resized(content), viewed(content).resize((21, 13), Image.BILINEAR), atol=6)


def test_records_that_give_a_sideways_photo_its_stored_shape_still_load():
    content = FILES["JPEG turned 6"]
    np.testing.assert_array_equal(
        decode_images(tf.constant([content]), feature((13, 21, 3)))[0],
        tf.io.decode_jpeg(content, dct_method="INTEGER_ACCURATE"),
    )


@pytest.mark.parametrize(
    "content", [saved(RGB, "WEBP"), saved(RGB, "TIFF"), b"x", bmp(bytes(84), 16, 0, bytes(44 * 13))], ids=range(4)
)
def test_a_format_that_cannot_be_served_says_what_to_convert_it_to(content, resized):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Convert .* to PNG"):
        resized(content)


def test_camera_photos_are_decoded_a_few_at_a_time():
    shapes = [(28, 28, 1), (1024, 1024, 4), (4000, 6000, 3), (None, None, 3)]
    assert [decoding_batch_size([feature(shape)], 256) for shape in shapes] == [256, 4, 1, 1]
