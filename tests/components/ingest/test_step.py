import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shapeline.components.lib.core import arrow, beam
from shapeline.components.lib.core.beam import run_job
from shapeline.components.lib.core.errors import DataError, SpecError
from shapeline.components.lib.schema.task import infer_task_and_classes
from shapeline.components.lib.sources.formats import csv as csv_format
from shapeline.components.lib.sources.formats import json as json_format
from shapeline.components.lib.sources.formats import parquet
from shapeline.components.lib.sources.images import folder as image_folder
from shapeline.components.lib.tasks.labels import LabelCounts


def people(count):
    ids = np.arange(count)
    return pd.DataFrame({"id": ids, "note": [f'a,\n"{n % 7}"' for n in ids], "x": ids / 4, "y": ids % 3})


def test_rows_remember_their_place_and_unreadable_ones_are_kept(save, run_ingest):
    save('t,n\n"a\nb",1\n' + "c,2\n" * 20 + "d,12a\ne,1,2\n", "in/1.csv")
    result = run_ingest(save("N,T\n5,f\n", "in/2.csv").replace("2.csv", "*.csv"))
    assert (result.index.rows_read, result.index.unreadable_rows) == ({"train": 24}, {"train": 2})
    places = [(place.file[-5:], place.row) for place in result.places()]
    assert places == [("1.csv", 2), *(("1.csv", line) for line in range(4, 24)), ("2.csv", 2)]
    kept = [json.loads(line) for line in (result.folder / result.index.unreadable_files[0]).read_text().splitlines()]
    assert [(row["row"], row["values"]) for row in kept] == [(24, {"t": "d", "n": "12a"}), (25, {"t": "e", "n": "1,2"})]
    assert "'12a'" in kept[0]["reasons"][0]
    assert not any(".staging" in file.uri for file in result.folder.files())


def test_types_come_from_every_split(save, run_ingest):
    result = run_ingest(save("a,b\n1,1\n2,2\n"), test=save("a,b\n0.5,\n", "test.csv"))
    assert [(f.dtype, f.has_missing) for f in result.index.features] == [("float32", False), ("int64", True)]


def test_rows_and_splits_are_the_same_in_any_format_however_it_is_cut(tmp_path, run_ingest, monkeypatch):
    frame = people(2000)
    frame.to_csv(tmp_path / "data.csv", index=False)
    whole = run_ingest(tmp_path / "data.csv", split={})
    assert all(abs(whole.index.rows_read[split] - 300) < 50 for split in ("eval", "test"))
    monkeypatch.setattr(csv_format, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(json_format, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 400)
    frame.to_json(tmp_path / "data.jsonl", orient="records", lines=True)
    frame.iloc[::-1, ::-1].to_parquet(tmp_path / "data.parquet", index=False, row_group_size=200)
    for name in ("data.jsonl", "data.parquet", "data.csv"):
        cut = run_ingest(tmp_path / name, split={})
        assert len({part.path[:-13] for part in cut.index.parts_of("train")}) > 3
        assert cut.splits_by("id") == whole.splits_by("id")
    assert cut.table("test").equals(whole.table("test"))


def test_new_rows_move_no_old_row_even_if_they_widen_a_type(save, run_ingest):
    text = people(300).to_csv(index=False)
    before = run_ingest(save(text), split={}).splits_by("id")
    after = run_ingest(save(text + "300,b,0.123456789012,1.5\n"), split={}).splits_by("id")
    assert before.items() < after.items()


def test_only_the_splits_that_were_not_given_are_taken_from_train(save, run_ingest):
    result = run_ingest(
        save(people(200).to_csv(index=False)), test=save("id,note,x,y\n-1,a,0,0\n", "test.csv"), split={}
    )
    assert result.column("id", "test") == [-1]
    assert sorted(result.column("id") + result.column("id", "eval")) == list(range(200))
    assert result.column("id", "eval")


@pytest.mark.parametrize("as_class", [str, "c{}".format])
def test_every_class_is_in_train(as_class, save, run_ingest):
    frame = people(300).assign(y=[as_class(min(n, 40)) for n in range(300)])
    result = run_ingest(save(frame.to_csv(index=False)), split={}, label=["y"])
    assert len(set(result.column("y"))) == 41
    assert sum(result.index.rows_read.values()) == len(result.splits_by("id")) == 300


def test_integer_codes_that_the_schema_takes_for_classes_are_all_in_train(save, run_ingest):
    frame = people(300).assign(code=[100 + 7 * (n if n < 40 else n % 15) for n in range(300)])
    path = save(frame.to_csv(index=False))
    assert len(set(run_ingest(path, split={}).column("code"))) < 40
    result = run_ingest(path, split={}, label=["code"])
    task, classes = infer_task_and_classes(
        [LabelCounts(result.feature("code"), None, Counter(result.column("code")))], None
    )
    assert (task, len(classes)) == ("multiclass", 40)


def test_the_rare_values_of_a_quantity_are_not_classes(save, run_ingest):
    path = save(people(200).assign(y=np.arange(200) * 1000).to_csv(index=False))
    assert run_ingest(path, split={}, label=["y"]).splits_by("id") == run_ingest(path, split={}).splits_by("id")


@pytest.mark.parametrize("rows", [4, 5, 7])
def test_a_tiny_data_set_has_rows_in_every_split(rows, save, run_ingest):
    result = run_ingest(save("n,y\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(rows))), split={}, label=["y"])
    assert set(result.splits_by("n").values()) == {"train", "eval", "test"}
    assert set(result.column("y")) == {"a", "b"}


def test_copies_of_a_row_share_a_split_unless_there_are_only_copies(save, run_ingest):
    result = run_ingest(save(pd.concat([people(100)] * 2).to_csv(index=False)), split={})
    assert set(Counter(result.column("id", "test")).values()) == {2}
    result = run_ingest(save("a,y\n" + "0,0\n0,1\n1,1\n" * 300), split={})
    assert all(abs(result.index.rows_read[split] - 135) < 40 for split in ("eval", "test"))


def test_a_key_keeps_its_rows_together(save, run_ingest):
    result = run_ingest(save(people(400).assign(y=np.arange(400) % 40).to_csv(index=False)), split={"key": "y"})
    keys = [set(result.column("y", split)) for split in ("train", "eval", "test")]
    assert all(keys)
    assert sum(map(len, keys)) == 40


def test_a_split_by_time_holds_out_the_latest_rows(save, run_ingest):
    days = pd.date_range("2021-11-01", periods=100).strftime("%d/%m/%Y")
    path = save(people(100).assign(day=days).sample(frac=1, random_state=0).to_csv(index=False))
    result = run_ingest(path, split={"time": "day", "eval": 0.1, "test": 0.2})
    assert sorted(result.column("id", "eval")) == list(range(70, 80))
    assert sorted(result.column("id", "test")) == list(range(80, 100))
    ignored = run_ingest(path, split={"time": "day", "eval": 0.1, "test": 0.2}, features={"day": {"kind": "ignore"}})
    assert ignored.splits_by("id") == result.splits_by("id")
    with pytest.raises(SpecError, match="cannot put rows in order"):
        run_ingest(path, split={"time": "note"})


@pytest.mark.parametrize("classes", [["<=50K", ">50K"], ["yes", "no"], ["true", "false"], ["01", "1"]])
def test_classes_stay_as_written(classes, save, run_ingest):
    assert run_ingest(save("n,y\n1, {}\n2, {}\n".format(*classes)), label=["y"]).column("y") == classes


def test_declared_types_and_shapes_are_applied(save, run_ingest):
    path = save('p,zip,code,s\n"[1,2,3,4]",10001,007,1 2\n"[1,2,3]",501,8,3 4\n"[1,2,3,300]",1,9,5 6\n')
    features = {"p": {"shape": [2, 2, 1], "dtype": "uint8"}, "zip": {"dtype": "string"}, "code": {"kind": "number"}}
    result = run_ingest(path, features=features | {"s": {"shape": [2], "dtype": "int8"}})
    assert [result.column(name) for name in ("p", "zip", "code", "s")] == [
        [[[[1], [2]], [[3], [4]]]],
        ["10001"],
        [7],
        [[1, 2]],
    ]
    assert [fault.examples[0].found for fault in result.index.faults] == ["3 values", "300"]
    with pytest.raises(SpecError, match="did you mean 'zip'"):
        run_ingest(path, features={"zipp": {"kind": "ignore"}})


def test_a_curated_schema_sets_types_and_the_spec_overrides_it(save, run_ingest):
    entry = 'feature {{ name: "{}" type: INT annotation {{ tag: "dtype=int8" }} }}\n'
    schema = save(entry.format("a") + entry.format("b") + entry.format("absent"), "schema.pbtxt")
    result = run_ingest(save("a,b\n1,2\n"), schema=schema, features={"b": {"dtype": "int16"}})
    assert [feature.dtype for feature in result.index.features] == ["int8", "int16"]


def test_raw_bytes_are_decoded_as_declared_or_refused_with_the_dtype_that_fits(tmp_path, run_ingest):
    array = np.arange(6, dtype="<u2").reshape(2, 3) * 1000
    pq.write_table(pa.table({"raw": [array.tobytes()]}), path := tmp_path / "data.parquet")
    assert run_ingest(path, features={"raw": {"dtype": "uint16", "shape": [2, 3]}}).column("raw") == [array.tolist()]
    with pytest.raises(DataError, match=r"(?s)12 bytes.*dtype: uint16"):
        run_ingest(path, features={"raw": {"dtype": "uint8", "shape": [2, 3]}})


def test_a_vector_of_the_wrong_length_stays_in_the_table_for_validation_to_find(save, run_ingest):
    result = run_ingest(save('{"v": [1, 2, 3]}\n' * 200 + '{"v": [1, 2]}\n', "data.jsonl"))
    assert (result.feature("v").shape, result.column("v")[-1]) == ((3,), [1, 2])


def test_a_column_that_is_declared_text_keeps_its_rows_in_place_when_a_code_is_added(save, run_ingest):
    text, features = "zip\n" + "".join(f"{10001 + n}\n" for n in range(200)), {"zip": {"dtype": "string"}}
    before = run_ingest(save(text), split={}, features=features).splits_by("zip")
    assert before.items() < run_ingest(save(text + "00501\n"), split={}).splits_by("zip").items()


@pytest.mark.parametrize("cells", [("1.234", "1,234"), ("1,234", "1.234")])
def test_a_comma_that_nothing_settles_is_ambiguous_whichever_cell_comes_first(save, run_ingest, cells):
    with pytest.raises(DataError, match=r"(?s)'b' are ambiguous.*'1,234' in"):
        run_ingest(save("a;b\n1;{}\n2;{}\n".format(*cells)))


@pytest.mark.parametrize("block_cells", [1, 90, 10_000])
def test_columns_keep_their_own_values_and_faults_however_many_are_converted_at_once(
    save, run_ingest, monkeypatch, block_cells
):
    monkeypatch.setattr(arrow, "_BLOCK_CELLS", block_cells)
    frame = pd.DataFrame(np.arange(300).reshape(30, 10) / 4).add_prefix("x").astype(object)
    frame.loc[3, "x2"], frame.loc[7, "x8"] = None, "oops"
    result = run_ingest(save(frame.to_csv(index=False)))

    assert [(fault.column, fault.examples[0].place.row) for fault in result.index.faults] == [("x8", 9)]
    assert result.table("train").select(list(frame)).to_pydict() == frame.drop(7).to_dict("list")


def test_what_beam_is_sent_for_a_folder_of_images_grows_with_their_number(tmp_path, run_ingest, monkeypatch):
    sent = []

    def weigh(settings, activity, items, do_item):
        sent.append(len(pickle.dumps(do_item)) + sum(len(pickle.dumps(item)) for item in items))
        run_job(settings, activity, items, do_item)

    monkeypatch.setattr(beam, "run_job", weigh)
    monkeypatch.setattr(image_folder, "SPAN_IMAGES", 10)
    for count in (100, 400):
        (folder := tmp_path / f"{count}/a").mkdir(parents=True)
        for number in range(count):
            Image.new("L", (2, 2)).save(folder / f"{number:03}.png")
        assert run_ingest(folder.parent, beam={"options": ["--runner=DirectRunner"]}).index.rows_read["train"] == count
    assert sum(sent[2:]) < 4 * sum(sent[:2])


def test_any_number_of_threads_gives_the_same_bytes(save, run_ingest, monkeypatch):
    monkeypatch.setattr(csv_format, "BLOCK_BYTES", 5000)
    file, contents = save(people(3000).to_csv(index=False) + "1,a,oops,1\n"), []
    for threads in (1, 4):
        monkeypatch.setattr(beam, "working_threads", lambda threads=threads: threads)
        folder = run_ingest(file, split={}).folder
        contents.append({each.relative_to(folder): each.read_bytes() for each in folder.files()})
    assert len(contents[0]) > 30
    assert contents[0] == contents[1]
