"""A folder is read as the tool that wrote it would read it, or refused by name."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shapeline.components.lib.core.errors import DataError, SpecError, StorageError
from shapeline.components.lib.sources.registry import open_source


def parquet(*ids):
    return pd.DataFrame({"id": ids}).to_parquet()


def written_by(write):
    def content(frame):
        write(frame, stream := io.BytesIO())
        return stream.getvalue()

    return content


WRITERS = {
    "csv": lambda frame: frame.to_csv(index=False),
    "csv.gz": written_by(lambda frame, stream: frame.to_csv(stream, index=False, compression="gzip")),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "json": lambda frame: frame.to_json(orient="records"),
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": written_by(lambda frame, stream: frame.to_excel(stream, index=False)),
    "npz": written_by(lambda frame, stream: np.savez(stream, id=frame["id"].to_numpy())),
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("source", ["", "/*/*/part-*"])
def test_partition_folders_are_columns_in_every_format(suffix, source, save, read, tmp_path):
    folders = ["month=2/region=a%2Fb%3Dc", "month=10/region=__HIVE_DEFAULT_PARTITION__", "month=11/region=north"]
    for number, folder in enumerate(folders):
        save(WRITERS[suffix](pd.DataFrame({"id": [number]})), f"in/{folder}/part-0.{suffix}")
    values = read(f"{tmp_path}/in{source}").values
    assert values == {"id": [0, 1, 2], "month": [2, 10, 11], "region": ["a/b=c", None, "north"]}


def test_a_files_own_column_wins_over_its_folders(save, read, tmp_path):
    save("id,Region\n1,Own\n", "in/region=north/a.csv")
    assert read(tmp_path / "in").values == {"id": [1], "Region": ["Own"]}


def test_a_partition_of_no_rows_has_no_columns(save, tmp_path):
    save("", "in/day=1/part-0.jsonl")
    (reader,), _ = open_source(str(tmp_path / "in")).open()
    assert [name for batch in reader.read(None) for name in batch.columns] == []


def test_the_partition_folders_of_images_are_columns(save, read, tmp_path):
    for animal in ("cat", "dog"):
        Image.new("RGB", (4, 4)).save(save("", f"in/year=2024/animal={animal}/1.png"))
    values = read(tmp_path / "in").values
    assert (list(values), values["animal"]) == (["image", "year", "animal"], ["cat", "dog"])


@pytest.mark.parametrize("source", ["", "/*", "/*.SUFFIX"])
@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("license.csv", "id,kind\n{},a\n"),
        ("README.txt", "id\tkind\n{}\ta\n"),
        ("changelog.json", '[{{"id": {}, "kind": "a"}}]'),
    ],
)
def test_a_file_named_as_a_document_is_read_if_its_columns_match(name, rows, source, save, read, tmp_path):
    suffix = name.partition(".")[2]
    save(rows.format(1), f"in/permit.{suffix}")
    save(rows.format(2), f"in/{name}")
    assert sorted(read(f"{tmp_path}/in{source.replace('SUFFIX', suffix)}").values["id"]) == [1, 2]


def test_the_columns_tell_data_from_what_describes_it(save, read, tmp_path):
    save("id,kind\n1,a\n", "in/a.csv")
    save("id\tkind\n2\tb\n", "in/b.txt")
    save("column,meaning\nid,a number\n", "in/readme.csv")
    save('{"id": "sales", "rows": 2, "owner": "Ann"}', "in/metadata.json")
    save('[{"id": 1, "kind": "a"}]', "in/a.json")
    result = read(tmp_path / "in")
    assert result.values == {"id": [1, 2], "kind": ["a", "b"]}
    assert "skipped a.json, metadata.json, readme.csv" in result.notes


@pytest.mark.parametrize("suffix", ["csv", "txt"])
def test_among_files_that_have_no_header_the_suffix_tells_data_from_a_licence(suffix, save, read, tmp_path):
    save("1\n", f"in/a.{suffix}")
    save("2\n", f"in/license.{suffix}")
    save("All rights reserved\n", "in/LICENSE")
    assert read(tmp_path / "in", columns=["id"]).values == {"id": [1, 2]}


@pytest.mark.parametrize("source", ["", "/data", "/data/*.parquet", "/data/part-0.parquet", "/.."])
@pytest.mark.parametrize(
    ("name", "markers"),
    [
        ("Iceberg", ["metadata/00001-a.metadata.json"]),
        ("Hudi", [".hoodie/hoodie.properties"]),
        ("Paimon", ["snapshot/snapshot-1", "schema/schema-0", "manifest/manifest-a-0"]),
    ],
)
def test_the_table_of_another_format_is_refused_by_name(name, markers, source, save, read, tmp_path):
    save(parquet(1), "table/data/part-0.parquet")
    for marker in markers:
        save("{}", f"table/{marker}")
    with pytest.raises(DataError, match=f"table holds a table in the {name} format"):
        read(f"{tmp_path}/table{source}")


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("Hive ACID", "delta_0000001_0000001_0000/bucket_00000"),
        ("Hive ACID", "region=x/base_0000005/000000_0"),
        ("DuckLake", "ducklake-01970b9c-7a6b-7c3e-8f2a-0123456789ab.parquet"),
    ],
)
def test_a_table_known_by_its_files_names_is_refused(name, path, save, read, tmp_path):
    save(parquet(1), f"table/{path}")
    with pytest.raises(DataError, match=f"in the {name} format"):
        read(tmp_path / "table")


def test_folders_that_are_only_named_like_a_tables_are_read(save, read, tmp_path):
    for number, folder in enumerate(["base_0000001", "delta_2023_2024", "metadata", "snapshot"]):
        save(parquet(number), f"in/{folder}/a.parquet")
    save("{}", "in/metadata/sales.metadata.json")
    assert read(tmp_path / "in").values == {"id": [0, 1, 2, 3]}


@pytest.mark.parametrize("source", ["", "/**/*.parquet"])
def test_what_a_job_has_not_committed_is_skipped(source, save, read, tmp_path):
    save(parquet(2), "in/_temporary/0/task_1/part-00001.parquet")
    with pytest.raises(SpecError, match="no files that their writer has committed"):
        read(f"{tmp_path}/in{source}")
    save(parquet(1), "in/part-00000.parquet")
    save("", "in/_SUCCESS")
    result = read(f"{tmp_path}/in{source}")
    assert result.values == {"id": [1]}
    assert "skipped _temporary/0/task_1/part-00001.parquet, as not committed" in result.notes


@pytest.mark.parametrize("source", ["", "/*.csv"])
def test_a_stream_is_read_by_its_log(source, save, read, tmp_path):
    for number in range(4):
        save(f"id\n{number}\n", f"in/part-00000-{number}.csv")
    for batch, numbers in {"8": [1], "9.compact": [0], "10": [2]}.items():
        entries = [json.dumps({"path": f"file:///moved/part-00000-{each}.csv", "action": "add"}) for each in numbers]
        save("\n".join(["v1", *entries]), f"in/_spark_metadata/{batch}")
    assert read(f"{tmp_path}/in{source}").values == {"id": [0, 2]}
    save('v1\n{"pa', "in/_spark_metadata/11")
    with pytest.raises(DataError, match="_spark_metadata/11 is damaged"):
        read(f"{tmp_path}/in{source}")


@pytest.mark.parametrize("source", ["", "/*.parquet"])
def test_files_that_databricks_replaced_or_never_committed_are_skipped(source, save, read, tmp_path):
    names = {number: f"part-00000-tid-{number}-a-1-c000.snappy.parquet" for number in (1, 2, 3)}
    for number, name in names.items():
        save(parquet(number), f"in/{name}")
        save("", f"in/_started_{number}")
    save(json.dumps({"added": [names[1]], "removed": []}), "in/_committed_1")
    save(json.dumps({"added": [names[2]], "removed": [names[1]]}), "in/_committed_2")
    assert read(f"{tmp_path}/in{source}").values == {"id": [2]}


def test_a_prefix_is_read_by_one_who_may_not_list_the_folders_above_it(each_bucket, proxy, impatient, read):
    each_bucket.put("in/a.parquet", parquet(1))
    above = r"(?<!/in/)(_delta_log|\.hoodie|metadata|snapshot)"
    refused = proxy.fail(above, 403)
    assert read(f"{each_bucket.uri}/in").values == {"id": [1]}
    assert refused
    proxy.recover()
    proxy.fail(above, 503)
    with pytest.raises(StorageError):
        read(f"{each_bucket.uri}/in")


def test_folders_that_only_have_a_table_formats_names_are_no_table(save, read, tmp_path):
    for name in ("snapshot/a.txt", "manifest/a.txt", "schema/loans.json", "metadata/loans.json"):
        save("{}", name)
    (tmp_path / "run=3").mkdir()
    pd.DataFrame({"x": [1]}).to_parquet(tmp_path / "run=3/loans.parquet")
    assert read(tmp_path / "run=3").values == {"x": [1]}
