import numpy as np
import pytest

from shapeline.components.lib.core.frameworks import tf
from shapeline.components.lib.models.families.networks.layers import ConvolveAndPool, Dropout, MaskedPooling


@pytest.mark.parametrize("shape", [(6, 8, 1), (5, 7, 3), (6, 8, 5), (5, 7, 5)])
def test_convolve_and_pool_equals_tensorflows_own_operations(shape):
    image = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    layer = ConvolveAndPool(4)
    found = layer(image)
    even = np.pad(image, [(0, 0), (0, shape[0] % 2), (0, shape[1] % 2), (0, 0)])
    expected = tf.nn.relu(tf.nn.max_pool2d(tf.nn.conv2d(even, layer.kernel.numpy(), 1, "SAME"), 2, 2, "VALID"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dropout_drops_its_share_anew_each_step_and_only_in_training():
    layer, ones = Dropout(0.25), tf.ones((200, 100))
    first, second = (layer(ones, training=True).numpy() for _ in range(2))
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.25, 1), abs=0.03)
    assert (first != second).any()
    assert (layer(ones).numpy() == 1).all()


def test_pooling_ignores_padding():
    steps, present = tf.constant([[[-1.0], [-3.0], [99.0]]]), tf.constant([[True, True, False]])
    np.testing.assert_allclose(MaskedPooling()(steps, present), [[-2, -1, np.log(3) / 2]], rtol=1e-6)
