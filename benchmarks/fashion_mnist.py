"""The smallest spec on Fashion-MNIST: `python -m benchmarks.fashion_mnist`.

The data is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando (MIT), from Debian's dataset-fashion-mnist.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np

from .measuring import run_spec

ADANET_TUTORIAL_ACCURACY = 0.9021


def write_npz(source: Path, part: str, path: Path) -> str:
    def values(name: str, header_bytes: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((source / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header_bytes
        )

    np.savez(path, image=values("images-idx3", 16).reshape(-1, 28, 28), label=values("labels-idx1", 8))
    return str(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        parts = {"train": "train", "test": "t10k"}
        data = {split: write_npz(arguments.source, part, scratch / f"{split}.npz") for split, part in parts.items()}
        used = run_spec(
            json.dumps({"name": "fashion", "data": data, "label": "label", "seed": arguments.seed}), scratch / "run"
        )
        metrics = json.loads((scratch / "run" / "metrics.json").read_text())
    accuracy = metrics["test"]["accuracy"]
    members = {name: scores["accuracy"] for name, scores in metrics["members"].items()}
    errors = (1 - accuracy) / (1 - ADANET_TUTORIAL_ACCURACY)
    print(json.dumps({"accuracy": accuracy, "errors_to_tutorial": errors, "members": members, **used}))


if __name__ == "__main__":
    main()
