"""The noise of DP-SGD and DP-FedAvg, against NumPy's arithmetic and the normal distribution."""

import numpy as np
import tensorflow as tf
from scipy import stats

from tffu.privacy.gradient_noise import normal, secret_noise


def drawn(shapes, key, step, secret):
    shapes = [tf.TensorShape(shape) for shape in shapes]
    parts = secret_noise(shapes, tf.constant([key, step], tf.int64), tf.constant(secret, tf.int64))
    assert [part.shape for part in parts] == shapes
    return np.concatenate([np.ravel(part) for part in parts])


def test_bits_become_what_box_and_muller_give():
    extremes = np.array([0, 2**32 - 1, 2**64 - 2**32, 2**64 - 1], np.uint64)
    bits = np.append(np.random.default_rng(0).integers(2**64, size=1000, dtype=np.uint64), extremes)
    length, turn = ((half + 0.5) / 2**32 for half in (bits % np.uint64(2**32), bits >> np.uint64(32)))
    expected = np.sqrt(-2 * np.log(length)) * np.sin(np.pi * (turn - 0.5))
    np.testing.assert_allclose(normal(tf.constant(bits)), expected, atol=2e-5)


def test_the_noise_is_normal_into_its_tails():
    noise = drawn([(2000, 1000)], key=1, step=0, secret=2)
    assert stats.kstest(noise[:200_000], "norm").pvalue > 0.001
    assert stats.binomtest(int(np.sum(np.abs(noise) > 4)), len(noise), 2 * stats.norm.sf(4)).pvalue > 0.001
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.003


def test_no_number_repeats_across_weights_steps_or_any_bit_of_the_secrets():
    shapes = [(3, 2), (2,), (), (3, 2)]
    cases = [
        (5, 1, 0),
        (5, 2, 0),
        (6, 1, 0),
        (5 + 2**40, 1, 0),
        (5, 1, 2**20),
        (5, 1, 2**40),
        (5, 1, -(2**63)),
    ]
    noise = np.concatenate([drawn(shapes, *case) for case in cases])
    assert len(np.unique(noise)) == 15 * len(cases)
