"""Decoding image files as a viewer shows them: upright, and with transparency over a background.

It uses TensorFlow's own operations, so that a SavedModel can do the same. TensorFlow's decoders ignore EXIF, a BMP's
palette and a GIF's transparency, so those are parsed from the bytes here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shapeline.components.lib.compat.image_records import orientation_that_fits
from shapeline.components.lib.core.contract import Feature
from shapeline.components.lib.core.frameworks import tf

from .tf_parser import Level, to_ragged

PARALLEL_IMAGES = 4
"""How many files of a batch are decoded side by side, which bounds the memory that large ones take."""

_LUMA = (0.299, 0.587, 0.114)
_NEARLY_WHITE = 240 / 255
_STRIP_PIXELS = 1 << 20
_BATCH_VALUES = 1 << 24
_JPEG_REDUCTIONS = (1, 2, 4, 8)
_ORIENTATION_TAG = 0x0112
_START_OF_SCAN = 0xDA


def decode_resized(file: tf.Tensor, size: Sequence[int], channels: int) -> tf.Tensor:
    """Return float32 [*size, 1 or 3] from 0 to 255. A 16-bit file keeps its finer steps, as fractions."""
    # With twice the pixels that are needed, it is the resizing that decides the result, and not the file's format.
    pixels, orientation = _decode_file(file, tf.uint16, min_side=2 * max(size))
    height, width = tf.unstack(tf.where(_is_sideways(orientation), size[::-1], size))

    def resized(part: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.image.resize(part, [rows, width], antialias=True)

    def narrowed() -> tf.Tensor:
        return _on_background(pixels, lambda strip: resized(strip, tf.shape(strip)[0]))

    colours = tf.cond(_has_alpha(pixels), lambda: resized(narrowed(), height), lambda: resized(pixels, height))
    image = tf.ensure_shape(_upright(colours, orientation), [*size, 3]) / 257
    return _grey(image) if channels == 1 else image


def decode_upright(file: tf.Tensor, min_side: int) -> tf.Tensor:
    """Return uint8 [height, width, 3], which may be scaled down as far as keeps its sides `min_side` long."""
    pixels, orientation = _decode_file(file, tf.uint8, min_side)

    def rounded(values: tf.Tensor) -> tf.Tensor:
        return tf.saturate_cast(tf.round(values), tf.uint8)

    return _upright(tf.cond(_has_alpha(pixels), lambda: _on_background(pixels, rounded), lambda: pixels), orientation)


def decoding_batch_size(features: Sequence[Feature], limit: int) -> int:
    """Choose a batch size whose decoded images fit in memory. Those whose size varies may be of any size."""
    images = [feature for feature in features if feature.encoded_image]
    values = sum(math.prod(size or _BATCH_VALUES for size in image.shape) for image in images)
    return max(1, min(limit, _BATCH_VALUES // max(values, 1)))


def decode_images(files: tf.Tensor, feature: Feature) -> tf.Tensor | tf.RaggedTensor:
    """Return [batch, height, width, channels], ragged if sizes vary. A missing image is black, or has no pixels."""
    dtype, shape = tf.as_dtype(feature.dtype), feature.shape

    def flat_pixels(file: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.cond(
            tf.equal(file, b""),
            lambda: tf.zeros([size or 0 for size in shape], dtype),
            lambda: _full_size(file, feature),
        )
        return tf.reshape(pixels, [-1]), tf.shape(pixels, tf.int64)

    signature = (tf.RaggedTensorSpec([None], dtype, ragged_rank=0), tf.TensorSpec([len(shape)], tf.int64))
    pixels, shapes = tf.map_fn(flat_pixels, files, fn_output_signature=signature, parallel_iterations=PARALLEL_IMAGES)
    if not feature.is_ragged:
        return tf.reshape(pixels.flat_values, [-1, *shape])
    lists = tf.unstack(tf.math.cumprod(shapes, axis=1, exclusive=True), axis=1)
    levels = [Level(tf.repeat(shapes[:, axis], count), tf.reduce_sum(count)) for axis, count in enumerate(lists)]
    return to_ragged(pixels.flat_values, shape, levels)


def _full_size(file: tf.Tensor, feature: Feature) -> tf.Tensor:
    """Return one image in the feature's dtype and shape. A shape of 2 or 4 channels keeps the alpha channel."""
    dtype, shape = tf.as_dtype(feature.dtype), feature.shape
    channels = (shape[2] or 3) if len(shape) == 3 else 1
    pixels, orientation = _decode_file(file, dtype)

    def rounded(values: tf.Tensor) -> tf.Tensor:
        return tf.saturate_cast(tf.round(values), dtype)

    if channels in (2, 4):
        opaque = tf.fill(tf.shape(pixels[..., :1]), tf.constant(dtype.max, dtype))
        colours, alpha = pixels[..., :3], [tf.cond(_has_alpha(pixels), lambda: pixels[..., 3:], lambda: opaque)]
    else:
        colours, alpha = tf.cond(_has_alpha(pixels), lambda: _on_background(pixels, rounded), lambda: pixels), []
    if channels <= 2:
        colours = rounded(_grey(tf.cast(colours, tf.float32)))
    stored = tf.concat([colours, *alpha], axis=2)
    image = _upright(stored, orientation_that_fits(shape, stored, orientation))
    return tf.ensure_shape(image if len(shape) == 3 else image[..., 0], shape)


def _has_alpha(pixels: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.shape(pixels)[2], 4)


def _is_sideways(orientation: tf.Tensor) -> tf.Tensor:
    return orientation >= 5


def _grey(colours: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(colours * _LUMA, axis=2, keepdims=True)


def _upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def rotated() -> tf.Tensor:
        is_flipped = [tf.reduce_any(tf.equal(orientation, among)) for among in ([3, 4, 7, 8], [2, 3, 6, 7])]
        transposed = tf.transpose(pixels, tf.where(_is_sideways(orientation), [1, 0, 2], [0, 1, 2]))
        return tf.reverse(transposed, tf.where(is_flipped)[:, 0])

    return tf.cond(orientation > 1, rotated, lambda: pixels)


def _on_background(pixels: tf.Tensor, finish: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """Composite RGBA over white, or over black if all that it draws is white.

    A large image as floats would take gigabytes, so it is done in strips, each of which `finish` makes smaller.
    """
    full = pixels.dtype.max
    darkest = tf.minimum(tf.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    is_drawn = pixels[..., 3] > 0
    would_vanish = tf.reduce_any(is_drawn) & ~tf.reduce_any(is_drawn & (darkest < round(_NEARLY_WHITE * full)))
    background = tf.where(would_vanish, 0.0, float(full))
    height, width = tf.unstack(tf.shape(pixels)[:2])
    rows = tf.maximum(1, _STRIP_PIXELS // width)

    def strip(top: tf.Tensor) -> tf.Tensor:
        values = tf.cast(pixels[top : top + rows], tf.float32)
        return finish(background + (values[..., :3] - background) * (values[..., 3:] / full))

    _, image = tf.while_loop(
        lambda top, _: top < height,
        lambda top, above: [top + rows, tf.concat([above, strip(top)], axis=0)],
        [rows, strip(tf.constant(0))],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None, None, None])],
        parallel_iterations=1,
    )
    return image


class _Decoded(NamedTuple):
    pixels: tf.Tensor
    """[height, width, 3 or 4]: RGB or RGBA, in the order that the file stores."""
    orientation: tf.Tensor
    """EXIF's number, from 1 (upright) to 8."""


class _File:
    def __init__(self, content: tf.Tensor) -> None:
        self.content = content
        self.bytes = tf.io.decode_raw(content, tf.uint8)
        self.length = tf.size(self.bytes, tf.int64)

    def number(self, offset: tf.Tensor | int, size: int = 1, is_big_endian: tf.Tensor | bool = True) -> tf.Tensor:
        """Read an unsigned number at an offset, or at each of several. Past the end, the last byte repeats."""
        offsets = tf.cast(offset, tf.int64)[..., None] + list(range(size))
        digits = tf.cast(tf.gather(self.bytes, tf.minimum(offsets, self.length - 1)), tf.int64)
        weights = [256**power for power in range(size)]
        order = tf.where(is_big_endian, tf.constant(weights[::-1], tf.int64), tf.constant(weights, tf.int64))
        return tf.reduce_sum(digits * order, axis=-1)

    def has(self, text: bytes, offset: tf.Tensor | int = 0) -> tf.Tensor:
        start = tf.minimum(tf.cast(offset, tf.int64), self.length)
        return tf.equal(tf.strings.substr(self.content, start, tf.constant(len(text), tf.int64)), text)


def _decode_file(content: tf.Tensor, dtype: tf.DType, min_side: int | None = None) -> _Decoded:
    """Decode to uint8 or uint16. With `min_side`, a JPEG is decoded as small as keeps its sides that long."""
    file = _File(content)
    is_format = tf.stack([file.has(magic) for magic in (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"BM")])
    message = "The image is not a PNG, JPEG, GIF or BMP file. Convert WebP, TIFF, HEIC and others to PNG or JPEG."
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_any(is_format), [message])]):
        chosen = tf.argmax(tf.cast(is_format, tf.int32), output_type=tf.int32)
    decoders = [
        lambda: _png(file, dtype),
        lambda: _Decoded(_widened(_jpeg(content, min_side), dtype), _jpeg_orientation(file)),
        lambda: _Decoded(_widened(_gif(file), dtype), _int64(1)),
        lambda: _Decoded(_widened(_bmp(file), dtype), _int64(1)),
    ]
    pixels, orientation = tf.switch_case(chosen, decoders)
    return _Decoded(tf.ensure_shape(pixels, [None, None, None]), orientation)


def _int64(value: int) -> tf.Tensor:
    return tf.constant(value, tf.int64)


def _widened(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return pixels if dtype == tf.uint8 else tf.cast(pixels, dtype) * 257


def _exif_orientation(file: _File, start: tf.Tensor) -> tf.Tensor:
    is_big_endian = file.has(b"MM", start)
    directory = start + file.number(start + 4, 4, is_big_endian)
    entries = directory + 2 + 12 * tf.range(file.number(directory, 2, is_big_endian))
    is_orientation = tf.equal(file.number(entries, 2, is_big_endian), _ORIENTATION_TAG)
    # The value should be a short (type 3), but some programs write a long (type 4).
    is_long = tf.equal(file.number(entries + 2, 2, is_big_endian), 4)
    values = tf.where(is_long, file.number(entries + 8, 4, is_big_endian), file.number(entries + 8, 2, is_big_endian))
    return tf.maximum(tf.reduce_max(tf.where(is_orientation & (values <= 8), values, 1)), 1)


def _jpeg(content: tf.Tensor, min_side: int | None) -> tf.Tensor:
    # The default method is a few levels off what viewers show.
    decode = functools.partial(tf.io.decode_jpeg, content, 3, dct_method="INTEGER_ACCURATE")
    if min_side is None:
        return decode()
    shorter = tf.reduce_min(tf.io.extract_jpeg_shape(content)[:2])
    allowed = tf.reduce_sum(tf.cast(shorter >= [min_side * ratio for ratio in _JPEG_REDUCTIONS[1:]], tf.int32))
    return tf.switch_case(allowed, [functools.partial(decode, ratio=ratio) for ratio in _JPEG_REDUCTIONS])


def _jpeg_orientation(file: _File) -> tf.Tensor:
    def is_exif(offset: tf.Tensor) -> tf.Tensor:
        return file.has(b"\xff\xe1", offset) & file.has(b"Exif\0\0", offset + 4)

    def keep_going(offset: tf.Tensor) -> tf.Tensor:
        return (offset < file.length) & ~file.has(bytes([0xFF, _START_OF_SCAN]), offset) & ~is_exif(offset)

    def next_segment(offset: tf.Tensor) -> list[tf.Tensor]:
        is_padding = file.has(b"\xff\xff", offset)
        return [offset + tf.where(is_padding, _int64(1), 2 + file.number(offset + 2, 2))]

    (offset,) = tf.while_loop(keep_going, next_segment, [_int64(2)])
    return tf.cond(is_exif(offset), lambda: _exif_orientation(file, offset + 10), lambda: _int64(1))


def _png(file: _File, dtype: tf.DType) -> _Decoded:
    def keep_going(offset: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return (offset < file.length) & ~file.has(b"IDAT", offset + 4)

    def next_chunk(offset: tf.Tensor, has_alpha: tf.Tensor, exif: tf.Tensor) -> Sequence[tf.Tensor]:
        exif = tf.where(file.has(b"eXIf", offset + 4), offset + 8, exif)
        return [offset + 12 + file.number(offset, 4), has_alpha | file.has(b"tRNS", offset + 4), exif]

    colour_type, first_after_header = file.number(25), _int64(33)
    _, has_alpha, exif = tf.while_loop(keep_going, next_chunk, [first_after_header, colour_type >= 4, _int64(0)])
    # Asked for an alpha channel that a 1-bit file lacks, TensorFlow makes it transparent.
    pixels = tf.cond(
        has_alpha, lambda: tf.io.decode_png(file.content, 4, dtype), lambda: tf.io.decode_png(file.content, 3, dtype)
    )
    return _Decoded(pixels, tf.cond(exif > 0, lambda: _exif_orientation(file, exif), lambda: _int64(1)))


def _gif(file: _File) -> tf.Tensor:
    """Return the first frame. TensorFlow makes transparent pixels black, so all-white palettes show where they are."""

    def palette_end(flags: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        return start + tf.where(flags >= 128, tf.bitwise.left_shift(_int64(6), flags % 8), 0)

    def after_extension(offset: tf.Tensor) -> list[tf.Tensor]:
        (end,) = tf.while_loop(
            lambda block: (block < file.length) & (file.number(block) > 0),
            lambda block: [block + 1 + file.number(block)],
            [offset + 2],
        )
        return [end + 1]

    def first_frame(content: tf.Tensor) -> tf.Tensor:
        return tf.io.decode_image(content, 3, expand_animations=False)

    shared_end = palette_end(file.number(10), _int64(13))
    (frame,) = tf.while_loop(lambda offset: file.has(b"!", offset), after_extension, [shared_end])
    own_end = palette_end(file.number(frame + 9), frame + 10)
    offsets = tf.range(tf.minimum(own_end, file.length))
    in_palette = ((offsets >= 13) & (offsets < shared_end)) | (offsets >= frame + 10)
    head = tf.where(in_palette, 255, tf.cast(file.bytes[: tf.size(offsets)], tf.int32))
    characters = tf.constant([bytes([value]) for value in range(256)])
    rest = tf.strings.substr(file.content, tf.size(offsets, tf.int64), file.length)
    whitened = tf.strings.reduce_join(tf.gather(characters, head)) + rest
    return tf.concat([first_frame(file.content), first_frame(whitened)[..., :1]], axis=2)


def _bmp(file: _File) -> tf.Tensor:
    def field(offset: int, size: int = 4) -> tf.Tensor:
        return file.number(offset, size, is_big_endian=False)

    header, bits, compression = field(14), field(28, 2), field(30)
    is_plain = tf.equal(compression, 0) & tf.reduce_any(tf.equal(bits, [1, 4, 8, 24, 32]))
    is_bgra = tf.equal(compression, 3) & tf.equal(bits, 32) & tf.equal(field(54), 0xFF0000)

    def from_palette() -> tf.Tensor:
        width, height = field(18), tf.cast(tf.cast(field(22), tf.int32), tf.int64)
        rows, row_bytes = tf.abs(height), (width * bits + 31) // 32 * 4
        packed = tf.reshape(file.bytes[field(10) :][: rows * row_bytes], [rows, row_bytes])
        starts = tf.range(width) * bits
        shifted = tf.bitwise.right_shift(
            tf.gather(packed, starts // 8, axis=1), tf.cast(8 - bits - starts % 8, tf.uint8)
        )
        indices = tf.bitwise.bitwise_and(shifted, tf.cast(2**bits - 1, tf.uint8))
        palette = file.number(14 + header + 4 * tf.range(_int64(256))[:, None] + [2, 1, 0])
        # A positive height means that the bottom row comes first.
        top_down = tf.cond(height > 0, lambda: indices[::-1], lambda: indices)
        return tf.gather(tf.cast(palette, tf.uint8), tf.cast(top_down, tf.int32))

    message = "The image is a compressed or 16-bit BMP file, which cannot be decoded. Convert it to PNG."
    with tf.control_dependencies([tf.debugging.Assert((header >= 40) & (is_plain | is_bgra), [message])]):
        has_alpha = is_bgra & (header >= 56) & (field(66) > 0)
        chosen = tf.where(bits <= 8, 0, tf.where(has_alpha, 2, 1))
    return tf.switch_case(
        chosen, [from_palette, lambda: tf.io.decode_bmp(file.content, 3), lambda: tf.io.decode_bmp(file.content, 4)]
    )
