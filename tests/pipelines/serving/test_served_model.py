"""Request bodies and batches, without HTTP."""

import asyncio
import base64
import builtins
import copy
import json
import shutil
import struct
import sys
import zlib

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shapeline.components import DataError, load_model
from shapeline.components.lib.core.storage import Location
from shapeline.pipelines.serving.batching import Batcher
from shapeline.pipelines.serving.request_body import BodyParser
from shapeline.pipelines.serving.served_model import ServedModel, _check_padded_size
from tests.fixtures.scoring import read_rows
from tests.fixtures.web_server import as_body, parcel, picture, with_wrong_checksum

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(parcels):
    return ServedModel(Location(parcels / "1"), 1)


def opened(answer):
    return json.loads(answer.json) | ({} if answer.status == 200 else {"status": answer.status})


def answers(served, *bodies):
    return list(map(opened, served.predict([body if isinstance(body, bytes) else as_body(body) for body in bodies])))


def explained(served, document):
    return opened(served.explain(as_body(document)))


def rows(*instances):
    return {"instances": list(instances)}


def png_header(width, height):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)) + chunk(b"IDAT")


def test_rows_and_columns_get_exactly_what_predict_gives(served):
    instances = [parcel(), parcel(fragile=False, sent="03/04/2021", photo=picture(3, format="WEBP"), other=[{"a": 1}])]
    instances += [parcel(zip=42, **{"weight (kg)": float("nan")}), dict.fromkeys(parcel())]
    expected = served._model.predict(instances)
    assert answers(served, rows(*instances)) == [{"predictions": expected.to_dict("records"), "model_version": "1"}]
    columns = {name: [row[name] for row in instances] for name in parcel()}
    assert answers(served, {"inputs": columns}) == [{"outputs": expected.to_dict("list"), "model_version": "1"}]
    assert expected["prediction"].dtype == bool


def test_a_versions_own_example_request_is_answered(served, parcels):
    body = (parcels / "1/request.json").read_bytes()
    assert b"weight (kg)" not in body
    assert len(answers(served, body)[0]["predictions"]) == 1


def test_base64_may_have_line_breaks_or_the_url_safe_alphabet(served):
    content = picture(200, format="JPEG")
    forms = [content, *({"b64": encode(content).decode()} for encode in (base64.encodebytes, base64.urlsafe_b64encode))]
    first, *others = (answers(served, rows(parcel(photo=each)))[0]["predictions"] for each in forms)
    assert others == [first, first]


BAD_ROWS = [
    ({"weight (kg)": "heavy"}, 400, "weight (kg)", "not_a_number"),
    ({"sent": "31/02/2021"}, 400, "sent", "not_a_date"),
    ({"sides": [1, 2]}, 400, "sides", "unparsable_shape"),
    ({"sides": json.loads("[" * 20 + "]" * 20)}, 400, "sides", "too_deep"),
    ({"photo": {"b64": "data:image/png;base64,AAAA"}}, 400, "photo", "not_base64"),
    ({"photo": {"b64": 7}}, 400, "photo", "not_base64"),
    ({"photo": picture(9)[:45]}, 400, "photo", "undecodable_image"),
    ({"photo": with_wrong_checksum(picture(9))}, 400, "photo", "undecodable_image"),
    ({"photo": png_header(9_000, 9_000)}, 413, "photo", "image_too_large"),
    ({"photo": png_header(90_000, 90_000)}, 413, "photo", "image_too_large"),
]


def test_bad_requests_name_their_row_and_field_and_leave_their_neighbours_alone(served):
    good = [rows(parcel(**{"weight (kg)": weight}), parcel()) for weight in range(len(BAD_ROWS))]
    bad = [rows(parcel(), parcel(), parcel(**changes), parcel()) for changes, *_ in BAD_ROWS]
    together = answers(served, *(body for pair in zip(good, bad, strict=True) for body in pair))
    for body, answer in zip(good, together[::2], strict=True):
        [alone] = answers(served, body)
        assert answer["predictions"] == [pytest.approx(each, abs=1e-6) for each in alone["predictions"]]
    for (_, status, field, reason), answer in zip(BAD_ROWS, together[1::2], strict=True):
        [fault] = answer["faults"]
        assert (answer["status"], fault["row"], fault["field"], fault["reason"]) == (status, 2, field, reason)
        assert answer["error"].startswith(f"Field {field!r} of row 2 ")


def test_requests_that_wait_together_make_one_batch(served):
    bodies, sizes = [as_body(rows(parcel(**{"weight (kg)": weight}))) for weight in range(3)], []

    async def send_all():
        batcher = Batcher(sizes.append)
        return await asyncio.gather(*(batcher.predict(served, body) for body in bodies))

    assert asyncio.run(send_all()) == served.predict(bodies) and sizes == [3]


def test_a_refused_body_is_freed_at_once(served):
    for body in (b"[", as_body(rows(parcel(zip={}))), as_body(rows(parcel(photo=with_wrong_checksum(picture(9)))))):
        references = sys.getrefcount(body)
        assert served.predict([body])[0].status == served.explain(body).status == 400
        assert sys.getrefcount(body) == references


def test_a_neighbour_does_not_supply_an_absent_field(served):
    without = {name: value for name, value in parcel().items() if name != "zip"}
    good, bad = answers(served, rows(parcel()), rows(without))
    assert (len(good["predictions"]), bad["error"].splitlines()[0]) == (1, "Field 'zip' of row 0 is absent.")


def test_pixels_are_counted_over_all_pictures_and_frames(served):
    [answer] = answers(served, rows(*[parcel(photo=png_header(5_000, 5_000))] * 4))
    assert (answer["status"], answer["faults"][0]["row"]) == (413, 2)
    gif = picture(0, (1_000, 1_000), "GIF")
    frame = gif[gif.index(b",\0\0\0\0") : -1]
    [answer] = answers(served, rows(parcel(photo=gif[:-1] + frame * 70 + b";")))
    assert answer["status"] == 413


def test_no_value_is_opened_as_a_file(served, parcels, monkeypatch):
    path, files, real_open = str(parcels.parent / "0.png"), [], builtins.open
    monkeypatch.setattr(builtins, "open", lambda file, *rest, **options: files.append(file) or real_open(file, *rest))
    is_also_a_picture = b"P2 1 1 255 0 #/" + b"../" * 30 + path.encode()
    for value in (path, f"file://{path}", [path], path.encode(), is_also_a_picture):
        for row in (
            parcel(photo=value),
            {name.replace("photo", "PHOTO"): each for name, each in parcel(photo=value).items()},
        ):
            [answer] = answers(served, rows(parcel(), row))
            assert [(each["row"], each["field"]) for each in answer["faults"]] == [(1, "photo")]
    assert not [file for file in files if "0.png" in str(file)]


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "cannot be read as JSON"),
        (b"[" * 100_000, 400, "recursion limit"),
        (b'{"instances": [{"zip": "\\ud800"}]}', 400, "at line 1 column"),
        (b'{"instances": [{"zip": "\xff"}]}', 400, "invalid unicode"),
        (b'{"instances": [{"zip": %s}]}' % (b"9" * 5_000), 400, "number out of range"),
        ([], 400, "needs either `instances` or `inputs`"),
        ({"instances": [], "inputs": {}}, 400, "needs either `instances` or `inputs`"),
        ({"instances": []}, 400, "has no rows"),
        ({"inputs": {}}, 400, "has no rows"),
        ({"instances": {"zip": "007"}}, 400, "is not a list"),
        ({"instances": [[1, 2]]}, 400, "Row 0 is not an object"),
        ({"inputs": {"zip": "007"}}, 400, "Field 'zip' of `inputs` is not a list"),
        ({"inputs": {"zip": [1], "sent": [1, 2]}}, 400, "1 in 'zip', 2 in 'sent'"),
        ({"instances": [{}], "signature_name": "serve_examples"}, 400, "'serve_examples' is not served"),
        ({"instances": [{}], "output": ["a"]}, 400, "is not one name"),
        ({"instances": [parcel(), *[{}] * 9_999]}, 400, "Field 'photo' of row 1 is absent.\n  expected  all 7 fields"),
        ({"instances": [{}] * 10_001}, 413, "at most 10,000 rows"),
        ({"instances": [{str(number): 0} for number in range(5_000)]}, 413, "too many different keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body_gets_a_clear_answer(served, body, status, words):
    [answer] = answers(served, body)
    assert answer["status"] == status and words in answer["error"]


SCALARS = st.sampled_from(
    [None, True, 0, 1, 7, 1.0, 2.5, -1e308, 2**53 + 1, 10**30, 10**400, float("inf"), float("nan"), b"\0\xff", b"007"]
) | st.sampled_from(["", "NA", "7", "007", "1,5", "1.234", "true", "03/04/2021", "12/25/2021", "[1, 2, 3]", "\0"])
VALUES = (
    SCALARS
    | st.lists(SCALARS, min_size=3, max_size=3)
    | st.recursive(
        SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.just("<b>city</b>"), inner), max_leaves=4
    )
)


@settings(max_examples=25)
@example("sides", [["a", b"\0\xff", None], [1, 2, 3]])
@given(st.sampled_from(list(parcel())), st.lists(VALUES, min_size=2, max_size=3))
def test_any_json_is_answered_in_a_batch_as_it_is_alone(served, field, values):
    bodies = [rows(parcel(**{field: value})) for value in values]
    for body, answer in zip(bodies, answers(served, *bodies), strict=True):
        [alone] = answers(served, body)
        if "error" in alone:
            assert (answer, alone["status"]) == (alone, 400)
        else:
            assert answer["predictions"] == [pytest.approx(alone["predictions"][0], abs=1e-6)]
            assert 0 <= alone["predictions"][0]["probability_True"] <= 1


def test_explanations_are_those_of_the_model_and_add_up(served):
    instances = [parcel(), parcel(**{"weight (kg)": 9})]
    answer = explained(served, rows(*instances) | {"output": False})
    expected = served._model.explain(instances, output="False").to_dict("records")
    for prediction, explanation, row in zip(answer["predictions"], answer["explanations"], expected, strict=True):
        assert explanation["explained"] == "probability_False"
        assert explanation["contributions"] | {"base": explanation["base"]} == row
        assert sum(row.values()) == pytest.approx(prediction["probability_False"], abs=1e-6)


def test_the_class_that_the_metrics_took_from_a_champion_is_explained_even_by_a_copy(served, parcels, tmp_path):
    inherited = {"True": "False", "False": "True"}[served.card.rarer_class]
    shutil.copytree(parcels.parent / "out/model", tmp_path / "model")
    metrics = json.loads((parcels / "1/metrics.json").read_text())
    (tmp_path / "metrics.json").write_text(json.dumps(metrics | {"decision": {"positive_class": inherited}}))
    assert copy.deepcopy(load_model(tmp_path)).explain([parcel()]).columns.name == f"probability_{inherited}"


def test_explanations_refuse_what_predictions_do_and_more_rows(served):
    assert explained(served, rows(*[parcel()] * 101))["status"] == 413
    assert "did you mean 'False'?" in explained(served, rows(parcel()) | {"output": "Flase"})["error"]
    damaged = explained(served, rows(parcel(), parcel(photo=with_wrong_checksum(picture(9)))))
    assert damaged["error"].startswith("Field 'photo' of row 1 cannot be decoded.")


def test_a_model_of_one_feature_takes_bare_values(served):
    contract = served.card.contract
    only_photo = contract.model_copy(update={"features": (contract.feature("photo"), contract.feature("late"))})
    parser = BodyParser(served.card.model_copy(update={"contract": only_photo}))
    for key in ("instances", "inputs"):
        request = parser.parse(as_body({key: [b"a", None, {"photo": b"b"}]}), max_rows=3)
        assert request.rows == [{"photo": b"a"}, {"photo": None}, {"photo": b"b"}]


def test_a_model_of_an_earlier_release_predicts_and_says_why_it_cannot_explain(request):
    folder = request.config.rootpath / "tests/promises/version_2"
    served, instances = ServedModel(Location(folder / "model"), 0), read_rows(folder / "new.csv")
    [answer] = answers(served, rows(*instances))
    assert answer["predictions"] == load_model(folder / "model").predict(instances).to_dict("records")
    refusal = explained(served, rows(*instances))
    assert refusal["status"] == 400 and "background" in refusal["error"]


def test_lists_of_pixels_are_bounded_by_their_padded_size():
    tall, wide = [[0]] * 10_000, [[0] * 10_000]
    _check_padded_size(pa.chunked_array([[tall]]))
    with pytest.raises(DataError, match="once its lists are padded"):
        _check_padded_size(pa.chunked_array([[tall + wide]]))
