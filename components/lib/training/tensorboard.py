"""Learning curves as TensorBoard logs."""

import re
from collections.abc import Mapping
from pathlib import Path

from shapeline.components.lib.artifacts.model_card import History
from shapeline.components.lib.core.frameworks import tf


def write_tensorboard(histories: Mapping[str, History], model_folder: Path) -> None:
    """Write one run per model, with a point per epoch."""
    for name, history in histories.items():
        writer = tf.summary.create_file_writer(str(model_folder / "tensorboard" / re.sub(r"[^\w-]", "_", name)))
        with writer.as_default():
            for epoch, losses in enumerate(zip(history.train_loss, history.eval_loss, strict=True), 1):
                # tf.summary.scalar needs the tensorboard package, which TensorFlow no longer always brings.
                points = [
                    {"tag": f"loss/{split}", "simple_value": loss}
                    for split, loss in zip(("train", "eval"), losses, strict=True)
                ]
                tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=points).SerializeToString(), step=epoch)
        writer.close()
