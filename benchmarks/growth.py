"""How the cost from files to validated records grows with their number and width: `python -m benchmarks.growth files`.

`rows` measures the whole default pipeline instead. Each run is a new process, so its time includes its imports.
`images --bucket s3://BUCKET/PREFIX` writes the images there and reads them back, by the AWS variables that are set.
"""

import argparse
import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from shapeline.components.lib.core.storage import Location, map_files

from .data_sets import flights_csv, orders_csv
from .measuring import report, run_spec, run_to_records

FILE_ROWS = 10
CELLS = 4_000_000


def files(folder: Path, count: int) -> None:
    """Flights in files of ten rows, beside the same rows in one file; then ten times the files."""
    runs = {}
    for files_made in (count, 10 * count):
        whole = flights_csv(folder, files_made * FILE_ROWS)
        header, *lines = whole.read_text().splitlines(keepends=True)
        for number, start in enumerate(range(0, len(lines), FILE_ROWS)):
            text = header + "".join(lines[start : start + FILE_ROWS])
            Location(folder / f"{files_made}/{number:06}.csv").write_text(text)
        runs[files_made] = run_to_records(folder / str(files_made), len(lines), folder)
        report(f"{files_made:,} files", one_file=run_to_records(whole, len(lines), folder), files=runs[files_made])
    report("ten times the files", base=runs[count], tenfold=runs[10 * count])


def columns(folder: Path, count: int) -> None:
    """The same cells in 20 columns and in more: normal numbers of four decimals, alone and with a class label."""
    for label in ("y", None):
        runs = {}
        for width in (20, count, count * 5 // 2):
            random, rows = np.random.default_rng(0), CELLS // width
            frame = pd.DataFrame(random.normal(size=(rows, width)).round(4)).add_prefix("x")
            if label:
                frame[label] = random.choice(["no", "yes"], rows)
            frame.to_csv(folder / "table.csv", index=False)
            runs[width] = run_to_records(folder / "table.csv", rows, folder, **({"label": label} if label else {}))
            if width > 20:
                report(
                    f"{width:,} columns, {'with' if label else 'without'} a label", narrow=runs[20], wide=runs[width]
                )


def rows(folder: Path, count: int) -> None:
    """The whole default pipeline on made-up orders, beside a tenth as many. Both have the same test file."""
    runs, test = [], orders_csv(folder, 100_000, seed=1)
    for size in (count // 10, count):
        data, out = {"train": str(orders_csv(folder, size, seed=2)), "test": str(test)}, folder / f"run-{size}"
        used = run_spec(json.dumps({"name": "orders", "data": data, "label": "returned"}), out)
        steps = {step["name"]: step["seconds"] for step in json.loads((out / "run.json").read_text())["steps"]}
        runs.append(used | {"log_loss": json.loads((out / "metrics.json").read_text())["test"]["log_loss"]})
        print(json.dumps({"rows": size, **runs[-1], "steps": steps}), flush=True)
    report(f"{count:,} rows", tenth=runs[0], whole=runs[1])


def _noise(file: Location) -> None:
    pixels = np.random.default_rng(int(Path(file.name).stem)).integers(256, size=(28, 28), dtype=np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    file.write_bytes(content.getvalue())


def images(folder: Path, count: int, bucket: str | None) -> None:
    """PNG files of 28 by 28 pixels in ten class folders, beside a tenth as many."""
    runs = []
    for size in (count // 10, count):
        root = Location(bucket or folder) / f"images-{size}"
        wanted = {root / f"class{number % 10}/{number:06}.png" for number in range(size)}
        list(map_files(_noise, list(wanted.difference(root.files()))))
        runs.append(run_to_records(root, size, folder, label="label"))
    report(f"{count:,} images", tenth=runs[0], whole=runs[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dimension", choices=["files", "columns", "rows", "images"])
    parser.add_argument(
        "--count", type=int, help="by default 1,000 files, 2,000 columns, 10 million rows or 100,000 images"
    )
    parser.add_argument("--bucket", help="a folder in object storage, which keeps the images for the next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.dimension == "files":
            files(Path(scratch), arguments.count or 1000)
        elif arguments.dimension == "columns":
            columns(Path(scratch), arguments.count or 2000)
        elif arguments.dimension == "rows":
            rows(Path(scratch), arguments.count or 10_000_000)
        else:
            images(Path(scratch), arguments.count or 100_000, arguments.bucket)


if __name__ == "__main__":
    main()
