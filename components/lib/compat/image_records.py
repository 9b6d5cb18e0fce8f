"""Records written before EXIF orientation was applied give a sideways photo the shape in which its file stores it."""

from shapeline.components.lib.core.contract import Shape
from shapeline.components.lib.core.frameworks import tf


def orientation_that_fits(shape: Shape, pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Leave a sideways photo unrotated where the rotated one would not have the manifest's shape.

    The manifest's version cannot tell: adding a split to such records writes today's.
    """
    height, width = (-1 if size is None else size for size in shape[:2])
    rotated = tf.shape(pixels)[1::-1]
    fits_rotated = tf.reduce_all(tf.equal(rotated, [height, width]) | tf.equal([height, width], -1))
    return tf.where((orientation >= 5) & ~fits_rotated, tf.ones_like(orientation), orientation)
