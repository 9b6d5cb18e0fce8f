import datetime
import itertools
import json
import math
import textwrap
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shapeline.components import DataError, ModelError, SpecError
from shapeline.components.ingest.step import ingest
from shapeline.components.lib.artifacts.table import ROW_COLUMN, TableIndex
from shapeline.components.lib.artifacts.types import Table
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.sources.options import IngestSettings
from shapeline.components.transform.settings import TransformSettings
from shapeline.components.transform.step import transform
from shapeline.pipelines import load_spec
from shapeline.pipelines.graph.build import pipeline_until
from shapeline.pipelines.graph.tasks import tasks_in_order
from shapeline.pipelines.kubeflow.upload import staged

LOANS = """\
debt,income,rate,town,owner,opened,closed,y
10,40,0.7,Ayr,true,31/01/2021 10:00:00,2021-02-01T10:00:01,0
30,,0.69,Ely,false,01/02/2021 00:00:00,2021-02-01T02:00:00+01:00,1
,20,0.1,,,,2021-03-01,0
"""
HEADER = "import datetime\nimport numpy as np\nimport tensorflow as tf\n"


@pytest.fixture
def derive(tmp_path):
    """Give the values of the derived columns. The function's body starts on line 5 if there is nothing `before` it."""
    numbers = itertools.count()

    def derive(body, data=LOANS, before="", **keys):
        folder = tmp_path / str(next(numbers))
        folder.mkdir()
        file = folder / ("data.csv" if isinstance(data, str) else "data.parquet")
        file.write_text(data) if isinstance(data, str) else pq.write_table(pa.table(data), file, version="2.6")
        (tmp_path / "features.py").write_text(f"{HEADER}{before}def derive(c):\n{textwrap.indent(body, '    ')}\n")
        keys["transform"], raw, table = f"{tmp_path}/features.py:derive", Table(folder / "raw"), Table(folder / "table")
        shared = {key: value for key, value in keys.items() if key != "weight"}
        ingest(raw, IngestSettings(split={"eval": 0, "test": 0}, **shared), str(file))
        transform(raw, table, TransformSettings(**keys))
        index = TableIndex.read(table)
        derive.features = {feature.name: feature for feature in index.features}
        rows = pa.concat_tables(index.read_part(table, part) for part in index.parts).sort_by(ROW_COLUMN)
        return rows.select([feature.name for feature in index.features if feature.derived]).to_pydict()

    return derive


def test_blanks_give_what_they_give_in_pandas(derive):
    found = derive("""debt, income, town = c["debt"], c["income"], c["town"]
return {
    "ratio": debt / income,
    "larger": tf.maximum(debt, income),
    "is_large": (debt > 20) | (income < 30),
    "flags": tf.cast(debt > 5, tf.int32) + tf.cast(income > 5, tf.int32),
    "blanks": sum(tf.cast(tf.math.is_nan(each), tf.int32) for each in (debt, income)),
    "either": tf.where(debt != debt, income, debt),
    "place": tf.where(tf.strings.length(town) > 0, town, "nowhere"),
    "cross": town + "/" + tf.strings.as_string(c["owner"], precision=0),
    "both": tf.stack([debt, income], axis=1),
}""")
    np.testing.assert_array_equal(found.pop("both"), [[10, 40], [30, np.nan], [np.nan, 20]])
    assert found == {
        "ratio": [0.25, None, None],
        "larger": [40, None, None],
        "is_large": [False, True, True],
        "flags": [2, 1, 1],
        "blanks": [0, 1, 1],
        "either": [10, 30, 20],
        "place": ["Ayr", "Ely", "nowhere"],
        "cross": ["Ayr/1", "Ely/0", "/nan"],
    }
    assert [derive.features[name].dtype for name in ("ratio", "is_large", "flags")] == ["float64", "bool", "int64"]
    assert derive.features["ratio"].derived.sources == ("debt", "income")
    assert derive.features["ratio"].derived.place == "features.py, line 7"
    read = [name for name, feature in derive.features.items() if feature.transform_reads_as]
    assert read == ["debt", "income", "town", "owner"]


def test_an_integer_that_is_made_of_a_blank_is_missing_unless_another_value_is_chosen(derive):
    assert derive("""debt, income = tf.cast(c["debt"], tf.int32), tf.cast(c["income"], tf.int32)
is_blank, edges = tf.math.is_nan(c["debt"]), np.array([5.0, 20.0])
return {
    "hour": tf.cast(c["opened"], tf.int64) // 3600 % 24,
    "band": debt[:, None] // 20,
    "bucket": tf.keras.layers.Discretization([5.0, 20.0])(c["debt"]),
    "position": tf.searchsorted(edges, c["debt"]),
    "filled_position": tf.where(is_blank, -1, tf.searchsorted(edges, c["debt"])),
    "zero_filled": tf.where(is_blank, tf.zeros_like(debt), debt),
    "chosen": tf.where(c["rate"] < 0.7, income, debt),
    "quotient": tf.cast(c["debt"] / (c["debt"] - 30), tf.int32),
}""") == {
        "hour": [10, 0, None],
        "band": [0, 1, None],
        "bucket": [1, 2, None],
        "position": [1, 2, None],
        "filled_position": [1, 2, -1],
        "zero_filled": [10, 30, 0],
        "chosen": [10, None, 20],
        "quotient": [0, None, None],
    }


def test_a_blank_does_not_fail_operations_that_cannot_take_one(derive):
    body = """return {
    "name": tf.gather(["no", "yes"], tf.cast(c["flag"], tf.int32)),
    "no_flag": tf.math.is_nan(c["flag"]),
    "floor": tf.strings.to_number(tf.strings.substr(c["room"], 2, 1)),
    "door": tf.strings.to_number(tf.strings.split(c["room"], "-").to_tensor(shape=[None, 2])[:, 1]),
}"""
    assert derive(body, "flag,room\n1,A-3\n,B-7\n0,\n") == {
        "name": ["yes", None, "no"],
        "no_flag": [False, True, False],
        "floor": [3, 7, None],
        "door": [3, 7, None],
    }


def test_a_decimal_is_the_one_that_the_file_has(derive):
    found = derive('return {"high": c["rate"] >= 0.7, "same": c["rate"] + 0}')
    assert derive.features["rate"].dtype == "float32"
    assert found == {"high": [True, False, False], "same": [0.7, 0.69, 0.1]}


def test_dates_are_seconds_whether_text_timestamps_or_ignored(derive):
    body = 'first, last = (c[name] for name in c if name[-2:] == "ed")\nreturn {"seconds": last - first}'
    ignored = {"opened": {"kind": "ignore"}, "closed": {"kind": "ignore"}}
    assert derive(body) == derive(body, features=ignored) == {"seconds": [86_401, 3_600, None]}
    opened, closed = datetime.datetime(2021, 1, 31, 10), datetime.datetime(2021, 2, 1, 10, 0, 1, 900_000)
    data = {
        "opened": pa.array([opened, None], pa.timestamp("ns")),
        "closed": pa.array([closed] * 2, pa.timestamp("ms")),
    }
    assert derive(body, data) == {"seconds": [86_401, None]}


def ingested(folder, text, read, ignored):
    """Ingest for a function that reads one column."""
    (folder / "data.csv").write_text(text)
    (folder / "features.py").write_text(f"def derive(c):\n    return {{'twice': 2 * c[{read!r}]}}\n")
    features = {name: {"kind": "ignore"} for name in ignored}
    settings = IngestSettings(label=["y"], features=features, transform=f"{folder}/features.py:derive")
    ingest(table := Table(folder / read), settings, str(folder / "data.csv"))
    return table, TableIndex.read(table)


def test_only_the_ignored_columns_that_the_function_reads_tell_rows_apart(tmp_path):
    sources = np.random.default_rng(0).integers(20, size=800)
    rows = [f"{row % 2},{row * 7 % 400},{source},{row % 2}\n" for row, source in enumerate(sources)]
    table, index = ingested(tmp_path, "member,debt,source,y\n" + "".join(rows), "debt", ["debt", "source"])
    debts = [index.read_part(table, part)["debt"].unique() for part in index.parts]
    assert (len(debts), sum(map(len, debts)), index.notes) == (3, 400, [])


def test_an_ignored_column_has_bad_rows_only_if_the_function_reads_it(tmp_path):
    text = "x,seen,y\n" + "".join(f"{x},2021-03-04,{x % 2}\n" for x in range(30)) + "30,never,0\n"
    unreadable = [sum(ingested(tmp_path, text, read, ["seen"])[1].unreadable_rows.values()) for read in ("seen", "x")]
    assert unreadable == [1, 0]


def test_lists_are_ragged_and_whole(derive):
    data = {
        "prices": [[1.0, 2.0], [], None, [1.0] * 3000],
        "words": ["a b", "c", None, "é"],
        "point": [[3.0, 4.0], [6.0, 8.0], None, [0.0, 1.0]],
    }
    body = """return {
    "count": c["prices"].row_lengths(),
    "total": tf.reduce_sum(tf.cast(c["prices"], tf.int32), axis=1),
    "sides": tf.reshape(tf.cast(tf.reshape(tf.ones_like(c["point"]), [-1]), tf.int32), [-1, 2]),
    "tokens": tf.strings.split(c["words"]),
    "norm": tf.norm(c["point"], axis=1),
    "first_byte": tf.strings.substr(c["words"], 0, 1),
}"""
    assert derive(body, data) == {
        "count": [2, 0, 0, 3000],
        "total": [3, 0, 0, 3000],
        "sides": [[1, 1]] * 4,
        "tokens": [["a", "b"], ["c"], [], ["é"]],
        "norm": [5, 10, None, 1],
        "first_byte": ["a", "c", None, "\N{REPLACEMENT CHARACTER}"],
    }


def test_it_may_add_to_its_argument_and_use_tables_helpers_and_tf_functions(derive, tmp_path):
    (tmp_path / "loan_helpers.py").write_text(
        "import tensorflow as tf\n@tf.function\ndef logged(c):\n    return tf.math.log(c['debt'])\n"
    )
    table = 'tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["Ayr"], ["{}"]), "other")'
    before = f"from loan_helpers import logged\nLANDS = {table.format('Scotland')}\nTWO = tf.Variable(np.float64(2))\n"
    body = f"""c["land"] = LANDS.lookup(c["town"])
c["coast"] = {table.format("west")}.lookup(c["town"])
c["log"] = logged(c) * TWO
return c"""
    assert derive(body, before=before + "@tf.function\n", label=["y"]) == {
        "land": ["Scotland", "other", "other"],
        "coast": ["west", "other", "other"],
        "log": [pytest.approx(2 * math.log(10)), pytest.approx(2 * math.log(30)), None],
    }
    assert derive.features["log"].derived.sources == ("debt",)
    assert derive.features["log"].derived.place == "features.py, line 11"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ('c["incme"]', "no column 'incme'; did you mean 'income'"),
        ('c["debt"] if c["rate"] > 0 else c["income"]', "tf.where"),
        ('np.log(c["debt"])', "write it in TensorFlow operations"),
        ('c["debt"] * tf.cast(c["rate"] > 0, tf.float32)', "tf.cast other tensors to tf.float64"),
        ('tf.py_function(abs, [c["debt"]], tf.float64)', "cannot be exported"),
        ('c["rate"] - tf.reduce_mean(c["rate"])', "depends on the other rows"),
        ('c["debt"] / tf.reduce_max(c["debt"])', "depends on the other rows"),
        ('tf.cumsum(c["closed"] % 7) + c["closed"]', "depends on the other rows"),
        ('tf.where(tf.math.is_nan(c["rate"]), tf.experimental.numpy.nanmean(c["rate"]), c["rate"])', "'rate' is blank"),
        ('tf.where(c["rate"] > 0, np.nan, c["rate"])', "put the tensor first"),
        ('tf.reduce_mean(c["rate"])', "in a shape that is no column's"),
        ('tf.boolean_mask(c["rate"], c["rate"] > 0.5)', "one value of 'new' for each row"),
        ('c["rate"] + tf.random.normal([], dtype=tf.float64)', "is random"),
        ('tf.timestamp() - c["opened"]', "reads the clock"),
        ('datetime.date.today().year - c["opened"]', "reads the clock"),
        ('c["y"] * c["rate"]', "reads the label 'y'"),
        ('c["owner"] * c["rate"]', "reads the weight 'owner'"),
        ('tf.strings.to_number(c["town"])', "failed on the row at .*data.csv, line 2"),
    ],
)
def test_a_faulty_function_is_refused_with_its_line(derive, value, said):
    with pytest.raises(ModelError, match=said) as raised:
        derive(f'return {{"new": {value}}}', label=["y"], weight="owner")
    assert "features.py, line 5" in str(raised.value)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('return {"debt": c["debt"] + 1}', "changes 'debt', which is a column of the data"),
        ('c["new"] = c["debt"] + 1', "returns no new column"),
        ('return {"new": 1}', "not computed from the columns"),
        ('return {"new": tf.ones([3])}', "a shape that is no column's"),
    ],
)
def test_it_must_return_new_columns(derive, body, said):
    with pytest.raises(ModelError, match=said):
        derive(body)


def test_a_row_that_fails_beyond_the_checked_ones_is_named_without_its_value(derive):
    codes = [f"a{row}" if row != 501 else "asecret" for row in range(1000)]
    with pytest.raises(DataError, match=r"row 502\.\n  found     features.py, line 5: StringToNumber") as raised:
        derive('return {"new": tf.strings.to_number(tf.strings.substr(c["code"], 1, 9))}', {"code": codes})
    assert "secret" not in str(raised.value)


def test_an_edit_changes_the_digest_only_of_the_columns_that_it_may_change(derive):
    def digests(limit, town):
        table = f'tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["{town}"], [1]), 0)'
        derive(f"""high, found = c["rate"] > {limit}, {table}.lookup(c["town"])
return {{"high": high, "found": found, "ratio": c["debt"] / c["income"] / 2}}""")
        return [derive.features[name].derived.digest for name in ("high", "found", "ratio")]

    assert [old == new for old, new in zip(digests(0.5, "Ayr"), digests(0.6, "Ely"), strict=True)] == [
        False,
        False,
        True,
    ]


def test_long_integers_are_not_rounded(derive):
    with pytest.raises(ModelError, match=r"features\.card\.dtype: string"):
        derive('return {"new": c["card"] % 10}', {"card": [2**60 + 1, 2**60 + 2]})


def test_features_may_name_derived_columns_but_no_others(derive):
    body = 'return {"band": c["debt"] // 20}'
    assert derive(body, features={"band": {"kind": "category"}}) == {"band": [0, 1, None]}
    with pytest.raises(SpecError, match="did you mean 'band'"):
        derive(body, features={"bend": {"kind": "category"}})


def test_the_spec_takes_the_function_and_its_helpers_along(tmp_path):
    (tmp_path / "features.py").write_text("import helpers\ndef derive(c): ...\n")
    (tmp_path / "helpers.py").write_text("")
    (tmp_path / "data.csv").write_text(LOANS)
    (tmp_path / "spec.yaml").write_text("name: a\ndata: {train: data.csv}\nlabel: y\ntransform: features.py:derive\n")
    spec = staged(load_spec(tmp_path / "spec.yaml"), Location(tmp_path / "staged"))
    file = Path(spec.transform.removesuffix(":derive"))
    assert file.is_relative_to(tmp_path / "staged") and file.with_name("helpers.py").is_file()
    tasks = {task.name: task for task in tasks_in_order(pipeline_until(spec, None))}
    assert json.loads(tasks["transform"].parameters["settings"])["transform"] == spec.transform
    assert tasks["transform"].inputs == {"raw_table": ("ingest", "table")}
    assert {task.inputs["table"] for task in tasks.values() if "table" in task.inputs} == {("transform", "table")}
