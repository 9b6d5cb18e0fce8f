"""A run to `train` on photos of 12 megapixels, beside decoding each once: `python -m benchmarks.photos`.

The photos are made up: shapes at several scales and a sensor's noise, which JPEG packs about as it does a real photo.
They lie in class folders, and the run has one epoch. The baseline is Pillow's decoding of each at its full size.
"""

import argparse
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from .measuring import run_spec

WIDTH, HEIGHT, CLASSES = 4000, 3000, 3
PHOTOS_PER_CLASS = 4
"""Making a photo takes a second, so the other files are copies that differ in a comment."""


def photo(seed: int) -> bytes:
    random = np.random.default_rng(seed)
    pixels = np.full((HEIGHT, WIDTH, 3), 110, np.int16)
    pixels[..., seed % CLASSES] += 40
    for side, contrast in ((400, 100), (40, 50), (4, 24)):
        coarse = random.integers(contrast, size=(HEIGHT // side, WIDTH // side, 3), dtype=np.uint8)
        pixels += np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
        pixels -= contrast // 2
    pixels += random.integers(-5, 6, size=(HEIGHT, WIDTH, 1), dtype=np.int16)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def write_photos(folder: Path, count: int) -> list[Path]:
    photos = [photo(seed) for seed in range(CLASSES * PHOTOS_PER_CLASS)]
    files = [folder / f"class{number % CLASSES}" / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        content, comment = photos[number % len(photos)], b"\xff\xfe\x00\x0a%08d" % number
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content[:2] + comment + content[2:])
    return files


def decoding_cpu_seconds(files: list[Path]) -> float:
    started = time.process_time()
    for file in files:
        with Image.open(file) as image:
            image.load()
    return round(time.process_time() - started, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[300])
    for count in parser.parse_args().photos:
        with tempfile.TemporaryDirectory() as name:
            files = write_photos(Path(name, "photos"), count)
            spec = {"name": "photos", "data": {"train": f"{name}/photos"}, "label": "label", "train": {"epochs": 1}}
            used = run_spec(json.dumps(spec), Path(name, "run"), "--until", "train")
            data = {"photos": count, "megabytes": round(sum(file.stat().st_size for file in files) / 1e6)}
            print(json.dumps(data | used | {"pillow_cpu_seconds": decoding_cpu_seconds(files)}), flush=True)


if __name__ == "__main__":
    main()
