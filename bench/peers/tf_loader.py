"""tf.data, for the `loader` benchmark."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from loader_timing import (
    BATCH_SIZE,
    CROP_AREA,
    CROP_RATIO,
    DEVIATION,
    MEAN,
    SIZE,
    Batches,
    labelled_files,
    time_set_ups,
)
from tf_augment import random_erase, trivial_augment_wide


def load(path: Any, label: Any) -> tuple[Any, Any]:
    jpeg = tf.io.read_file(path)
    corner, extent, _ = tf.image.sample_distorted_bounding_box(
        tf.image.extract_jpeg_shape(jpeg),
        tf.zeros([1, 0, 4]),
        min_object_covered=0,
        aspect_ratio_range=CROP_RATIO,
        area_range=CROP_AREA,
        max_attempts=10,
        use_image_if_no_bounding_boxes=True,
    )
    image = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([corner[:2], extent[:2]], 0), channels=3)
    image = trivial_augment_wide(tf.image.resize(image, [SIZE, SIZE], antialias=True))
    image = tf.image.random_flip_left_right(tf.ensure_shape(image, [SIZE, SIZE, 3]))
    return random_erase(image), label


def normalise(images: Any, labels: Any) -> tuple[Any, Any]:
    """From HWC bytes to CHW floats, of an image or a batch."""
    deviation = np.array(DEVIATION, np.float32).reshape(3, 1, 1)
    planes = tf.transpose(images, [2, 0, 1] if images.shape.rank == 3 else [0, 3, 1, 2])
    shift = -np.array(MEAN, np.float32).reshape(3, 1, 1) / deviation
    return tf.cast(planes, tf.float32) * (1 / (255 * deviation)) + shift, labels


def loader(folder: Path, pipeline: str, calls: int) -> Batches:
    """`pipeline` normalises each `sample`, each `batch`, or each batch in one kernel by `xla`.
    With no number of parallel calls, tf.data tunes it."""
    files, classes = map(list, zip(*labelled_files(folder), strict=True))
    data = tf.data.Dataset.from_tensor_slices((files, classes)).shuffle(len(files)).repeat()
    each = (lambda *sample: normalise(*load(*sample))) if pipeline == "sample" else load
    data = data.map(each, calls or tf.data.AUTOTUNE).batch(BATCH_SIZE, drop_remainder=True)
    if pipeline != "sample":
        data = data.map(tf.function(normalise, jit_compile=pipeline == "xla"))
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    for images, labels in data.prefetch(tf.data.AUTOTUNE).with_options(options):
        yield np.from_dlpack(images), labels


if __name__ == "__main__":
    time_set_ups(f"tf.data {tf.__version__}", loader)
