"""TrivialAugmentWide and RandomErasing from TensorFlow's ops, which include neither."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf
from loader_timing import ERASE_AREA, ERASE_CHANCE, ERASE_RATIO, MEAN, SIZE

LUMA = [0.299, 0.587, 0.114]
CENTRE = (SIZE - 1) / 2


def to_bytes(image: Any) -> Any:
    return tf.saturate_cast(image, tf.uint8)


def warp(image: Any, *matrix: Any) -> Any:
    """`matrix` is two rows of three, from an output pixel's (x, y, 1) to its source."""
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=[[*matrix, 0.0, 0.0]],
        output_shape=[SIZE, SIZE],
        fill_value=0.0,
        interpolation="BILINEAR",
    )[0]


def rotate(image: Any, strength: Any) -> Any:
    angle = math.radians(135) * strength
    cos, sin = tf.cos(angle), tf.sin(angle)
    return warp(image, cos, -sin, CENTRE * (1 - cos + sin), sin, cos, CENTRE * (1 - cos - sin))


def translate(direction: list[int], image: Any, strength: Any) -> Any:
    """By whole pixels, as in torchvision, so nothing is interpolated."""
    padded = tf.pad(image, [[32 * along] * 2 for along in direction])
    return tf.slice(padded, tf.cast(32 + 32 * strength, tf.int32) * direction, image.shape)


def push_from(base: Any, image: Any, strength: Any) -> Any:
    return image + (image - base) * (0.99 * strength)


def saturate(image: Any, strength: Any) -> Any:
    """As one matmul, since broadcasting over three channels is slow."""
    mixer = push_from(tf.constant([[weight] * 3 for weight in LUMA]), tf.eye(3), strength)
    return tf.reshape(tf.reshape(image, [-1, 3]) @ mixer, image.shape)


def contrast(image: Any, strength: Any) -> Any:
    return push_from(tf.reduce_sum(over_pixels(tf.reduce_mean, image) * LUMA), image, strength)


def sharpen(image: Any, strength: Any) -> Any:
    middle = tf.constant([[0.0, 0, 0], [0, 1, 0], [0, 0, 0]])
    kernel = push_from((1 + 4 * middle) / 13, middle, strength)[:, :, None, None]
    return tf.nn.depthwise_conv2d(image[None], tf.tile(kernel, [1, 1, 3, 1]), [1] * 4, "SAME")[0]


def posterize(image: Any, strength: Any) -> Any:
    return tf.bitwise.bitwise_and(image, to_bytes(256 - 2 ** tf.round(6 * tf.abs(strength))))


def solarize(image: Any, strength: Any) -> Any:
    inverted = image >= to_bytes(255 * (1 - tf.abs(strength)))
    return tf.bitwise.bitwise_xor(image, tf.cast(inverted, tf.uint8) * 255)


def over_pixels(reduce: Callable[[Any, int], Any], image: Any) -> Any:
    """Rows first, which vectorises."""
    return reduce(reduce(image, 0), 0)


def per_channel(image: Any, scale: Any, shift: Any) -> Any:
    """HWC floats times `scale` plus `shift`, by whole rows, which vectorises."""
    rows = tf.reshape(image, [-1, 3 * SIZE]) * tf.tile(scale, [SIZE]) + tf.tile(shift, [SIZE])
    return tf.reshape(rows, image.shape)


def auto_contrast(image: Any, _: Any) -> Any:
    low, high = over_pixels(tf.reduce_min, image), over_pixels(tf.reduce_max, image)
    scale = tf.where(high > low, 255 / (high - low), 1.0)
    return per_channel(image, scale, tf.where(high > low, -low * scale, 0.0))


def equalize(image: Any, _: Any) -> Any:
    bins = tf.reshape(tf.cast(image, tf.int32), [SIZE, -1]) + tf.tile([0, 256, 512], [SIZE])
    counts = tf.raw_ops.Bincount(arr=bins, size=768, weights=tf.zeros([0]))
    below = tf.cumsum(tf.reshape(counts, [3, 256]), axis=1, exclusive=True)
    table = to_bytes(below * (255 / SIZE**2))
    return tf.reshape(tf.gather(tf.reshape(table, [-1]), bins), image.shape)


# Each takes an HWC image and a strength from -1 to 1.
ON_FLOATS: list[Callable[[Any, Any], Any]] = [
    lambda image, _: image,
    lambda image, strength: warp(image, 1.0, 0.99 * strength, 0.0, 0.0, 1.0, 0.0),
    lambda image, strength: warp(image, 1.0, 0.0, 0.0, 0.99 * strength, 1.0, 0.0),
    lambda image, strength: image * (1 + 0.99 * strength),
    rotate,
    saturate,
    contrast,
    sharpen,
    auto_contrast,
]
ON_BYTES: list[Callable[[Any, Any], Any]] = [
    partial(translate, [0, 1, 0]),
    partial(translate, [1, 0, 0]),
    posterize,
    solarize,
    equalize,
]


def trivial_augment_wide(image: Any) -> Any:
    """From HWC floats of 0 to 255, as resizing gives them, to bytes."""
    strength = tf.cast(tf.random.uniform([], -30, 31, tf.int32), tf.float32) / 30
    branches = [partial(lambda op: to_bytes(op(image, strength)), op) for op in ON_FLOATS]
    branches += [partial(lambda op: op(to_bytes(image), strength), op) for op in ON_BYTES]
    return tf.switch_case(tf.random.uniform([], 0, len(branches), tf.int32), branches)


def random_erase(image: Any) -> Any:
    """On HWC bytes, which is cheaper: the mean colour normalises to nearly zero."""

    def erased() -> Any:
        area = SIZE**2 * tf.random.uniform([], *ERASE_AREA)
        ratio = tf.exp(tf.random.uniform([], *map(math.log, ERASE_RATIO)))
        shape = tf.minimum(tf.sqrt([[area * ratio], [area / ratio]]), SIZE)
        offsets = tf.range(float(SIZE)) - tf.random.uniform([2, 1]) * (SIZE - shape)
        rows, columns = tf.unstack((offsets >= 0) & (offsets < shape))
        inside = rows[:, None] & tf.repeat(columns, 3)
        colour = tf.constant([round(255 * mean) for mean in MEAN] * SIZE, tf.uint8)
        return tf.reshape(tf.where(inside, colour, tf.reshape(image, [SIZE, -1])), image.shape)

    return tf.cond(tf.random.uniform([]) < ERASE_CHANCE, erased, lambda: image)
