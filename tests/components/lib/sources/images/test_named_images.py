"""Tables that name image files, and folders of images with a table."""

import io
import json
import struct

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

from shapeline.components.lib.core import limits
from shapeline.components.lib.core.errors import DataError
from shapeline.components.lib.dataset.describe import describe
from shapeline.components.lib.sources.images import columns
from shapeline.components.lib.sources.images.decode import decodable

PHOTO = {"photo": {"kind": "image"}}
COLOURS = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))


def saved(image, form="PNG", **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.fixture
def pictures(save):
    contents = [saved(Image.new("RGB", (8, 6), (shade, 0, 0))) for shade in range(4)]
    for number, content in enumerate(contents):
        save(content, f"set/img/{number}.png")
    return contents


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx", "npz", "tfrecord"])
def test_paths_in_any_table_give_the_files_beside_it(suffix, pictures, tmp_path, run_ingest, foreign, example):
    frame, path = pd.DataFrame({"photo": ["img/2.png", "./img/0.png"], "n": [2, 0]}), tmp_path / f"set/t.{suffix}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "parquet": lambda: frame.to_parquet(path),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "npz": lambda: np.savez(path, photo=frame.photo.to_numpy(str), n=frame.n),
        "tfrecord": lambda: foreign([example(photo=[p.encode()], n=[n]) for p, n in frame.values], "set/t.tfrecord"),
    }[suffix]()
    result = run_ingest(path, features=PHOTO)
    assert (result.feature("photo").encoded_image, result.feature("photo").shape) == (True, (6, 8, 3))
    assert (result.column("photo"), result.column("n")) == ([pictures[2], pictures[0]], [2, 0])


def test_a_path_may_be_absolute_or_from_windows_and_a_blank_is_missing(pictures, save, tmp_path, run_ingest):
    table = save(f"photo,n\n{tmp_path}/set/img/1.png,1\n..\\set\\img\\2.png,2\n,3\nNA,4\n", "tables/t.csv")
    assert run_ingest(table, features=PHOTO).column("photo") == [pictures[1], pictures[2], None, None]


def test_a_missing_or_broken_file_is_a_bad_row_however_batches_are_cut(pictures, save, run_ingest, monkeypatch):
    monkeypatch.setattr(columns, "BATCH_BYTES", 1)
    save(saved(COLOURS)[:-40], "set/img/cut.png")
    save(b"\0\0\0\x18ftypheic" + bytes(40), "set/img/phone.heic")
    paths = ["img/0.png", "img/9.png", "img/cut.png", "img/1.png", "http://127.0.0.1/1.png", "img/phone.heic"]
    rows = "".join(f"{path},{n}\n" for n, path in enumerate([*paths, "img"]))
    result = run_ingest(save(f"photo,n\n{rows}img/2.png,7,too many\n", "set/t.csv"), features=PHOTO)
    assert (result.column("photo"), result.column("n")) == (pictures[:2], [0, 3])
    assert result.index.unreadable_rows == {"train": 6}
    found = {example.place.row: example.found for fault in result.index.faults for example in fault.examples}
    assert "set/img/9.png" in found[3] and "truncated" in found[4] and "not fetched" in found[6] and "HEIC" in found[7]
    first = json.loads((result.folder / result.index.unreadable_files[0]).read_text().splitlines()[0])
    assert first["values"] == {"photo": "img/9.png", "n": "1"}


def test_paths_from_the_wrong_folder_say_where_they_led(save, run_ingest):
    with pytest.raises(DataError, match=r"(?s)relative to the table.*no file .*tables/img/0.png"):
        run_ingest(save("photo,n\nimg/0.png,1\nimg/1.png,2\n", "tables/t.csv"), features=PHOTO)


def test_undeclared_paths_get_a_note_that_names_the_option(pictures, save, run_ingest):
    table = save("photo,n\nimg/0.png,1\nimg/1.png,2\n", "set/t.csv")
    assert "features.photo.kind: image" in describe(table).notes[0]
    assert "features.photo.kind: image" in run_ingest(table).index.notes[0]
    assert run_ingest(table, features={"photo": {"kind": "ignore"}}).index.notes == []


@pytest.mark.parametrize(("cell", "shape"), [('"[[1, 2], [3, 4]]"', None), ("1 2 3 4", (2, 2))])
def test_pixels_written_as_numbers_are_not_taken_for_paths(cell, shape, save, run_ingest):
    declared = {"kind": "image", "dtype": "uint8", "shape": shape}
    result = run_ingest(save(f"photo,n\n{cell},1\n{cell},2\n"), features={"photo": declared})
    assert result.column("photo") == [[[1, 2], [3, 4]]] * 2


@pytest.mark.slow
def test_paths_are_relative_to_a_table_in_object_storage(pictures, bucket, run_ingest):
    bucket.put("img/0.png", pictures[0])
    bucket.put("tables/t.csv", f"photo,n\n../img/0.png,0\n{bucket.uri}/img/0.png,1\n../img/9.png,2\n".encode())
    result = run_ingest(f"{bucket.uri}/tables/t.csv", features=PHOTO)
    assert (result.column("photo"), result.index.unreadable_rows) == ([pictures[0]] * 2, {"train": 1})


@pytest.mark.parametrize(("table", "above"), [("img/metadata.csv", ""), ("labels.csv", "img/")])
def test_a_folder_with_a_table_gives_images_with_its_columns(table, above, pictures, save, tmp_path, run_ingest):
    save("y,file_name\n" + "".join(f"{'abc'[n]},{above}{n}.png\n" for n in (2, 0, 1)), f"set/{table}")
    result = run_ingest(tmp_path / "set", label=["y"])
    assert [feature.name for feature in result.index.features] == ["image", "y"]
    assert (result.column("image"), result.column("y")) == ([pictures[2], *pictures[:2]], ["c", "a", "b"])
    assert "skipped 1 image that no row names: 'img/3.png'" in result.index.notes[0]
    assert run_ingest(tmp_path / "set", label=["label"]).column("label") == ["img"] * 3
    assert run_ingest(tmp_path / "set", features={"file_name": {"kind": "image"}}).column("file_name")[0] == pictures[2]


def test_a_table_that_names_few_of_the_images_is_not_their_metadata(pictures, save, tmp_path, run_ingest):
    save("path,why\nimg/0.png,blurred\n", "set/doubtful.csv")
    result = run_ingest(tmp_path / "set")
    assert result.column("image") == pictures
    assert any("declare its column of paths" in note for note in result.index.notes)


@pytest.mark.parametrize(
    "content",
    [
        saved(COLOURS, "WEBP", exif=turned()),
        saved(COLOURS, "TIFF", exif=turned()),
        saved(COLOURS.convert("CMYK"), "TIFF"),
        saved(COLOURS, "PPM"),
        struct.pack("<2sI4xIIiiHHI20x", b"BM", 150, 54, 40, 8, 6, 1, 16, 0) + bytes(range(96)),
    ],
    ids=["WebP", "TIFF", "CMYK TIFF", "PPM", "16-bit BMP"],
)
def test_what_tensorflow_cannot_decode_becomes_a_png_of_the_same_picture(content):
    converted = Image.open(io.BytesIO(decodable(content)), formats=["PNG"])
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    np.testing.assert_array_equal(ImageOps.exif_transpose(converted), shown)


def test_a_tiff_keeps_16_bits_and_one_of_floats_is_refused():
    values = np.arange(48).reshape(6, 8)
    converted = decodable(saved(Image.fromarray(values.astype(">u2")), "TIFF"))
    np.testing.assert_array_equal(Image.open(io.BytesIO(converted)), values)
    assert "8 or 16 bits" in decodable(saved(Image.fromarray(values.astype(np.float32)), "TIFF")).fix


def test_a_camera_photo_is_read_upright_and_only_a_larger_one_is_a_bad_row(save, tmp_path, monkeypatch):
    save(saved(Image.new("RGB", (6000, 4000)), "JPEG", exif=turned()), "photos/1.jpg")
    assert describe(str(tmp_path / "photos")).features[0].shape == (6000, 4000, 3)
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 1000)
    assert describe(str(tmp_path / "photos")).faults[0].problem == "is too large an image"
