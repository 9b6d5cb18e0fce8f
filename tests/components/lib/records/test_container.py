"""TFRecord files and protobuf's wire format, read without TensorFlow and checked against it."""

import gzip
import struct
import subprocess
import sys

import google_crc32c
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from shapeline.components import DataError
from shapeline.components.lib.core.storage import Location
from shapeline.components.lib.records import container
from shapeline.components.lib.records.container import cut_into_spans, is_tfrecord, masked_crc, read_blocks
from shapeline.components.lib.records.decoder import LIST_FIELDS, Examples
from shapeline.components.lib.records.shards import frame

THREE = [b"first", b"the second", b"and the third"]
"""With 16 bytes around each, they begin at offsets 0, 21 and 47, and end at 76."""


def records_of(path, span=None):
    blocks = read_blocks(Location(path), span)
    return [block.data[start:end] for block in blocks for start, end in zip(block.starts, block.ends, strict=True)]


def changed(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position:][1:]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_compression_is_told_from_the_content(foreign, monkeypatch, compression, block_bytes):
    monkeypatch.setattr(container, "_CHUNK_BYTES", block_bytes)
    path = foreign([*THREE, b"", bytes(1000)], compression=compression)
    assert is_tfrecord(Location(path))
    assert records_of(path) == [*THREE, b"", bytes(1000)]


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78])
def test_plain_file_whose_first_length_looks_like_a_magic_number(foreign, length):
    assert records_of(foreign([bytes(length)])) == [bytes(length)]


@pytest.mark.parametrize(
    "content", [b"", b"x,y\n1,2\n3,4\n5,6\n", b"x^2,y\n1,2\n3,4\n", gzip.compress(b"a,b\n" * 9, mtime=0)]
)
def test_other_files_are_not_tfrecords(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert not is_tfrecord(Location(tmp_path / "file"))


def test_concatenated_gzip_files_are_read_whole(foreign):
    assert records_of(changed(foreign(THREE, compression="GZIP"), lambda data: data * 2)) == THREE * 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (flipped(35), r"is corrupt.*record 2, at offset 21: its content"),
        (flipped(44), r"is corrupt.*record 2, at offset 21: its content"),
        (flipped(22), r"is corrupt.*record 2, at offset 21: its length"),
        (flipped(1), r"is corrupt.*record 1, at offset 0: .* not a TFRecord file"),
        (lambda data: data[:-5], r"is truncated.*record 3, at offset 47: the file ends after 24 of its 29 bytes"),
        (lambda data: data[:50], r"is truncated.*record 3, at offset 47: the file ends 3 bytes into its header"),
        (lambda data: gzip.compress(data)[:-5], r"is truncated.*record 4, at offset 76 after gzip decompression"),
        (lambda data: gzip.compress(data, 0)[:-13], r"is truncated.*record 3, at offset 47 after gzip"),
        (lambda data: flipped(50)(gzip.compress(data, 0)), r"is corrupt.*after gzip.*fails here or further on"),
        (lambda data: flipped(-6)(gzip.compress(data)), r"is corrupt.*incorrect data check"),
    ],
)
def test_corruption_and_truncation_are_told_apart(foreign, change, message):
    with pytest.raises(DataError, match=r"(?s)data\.tfrecord " + message):
        records_of(changed(foreign(THREE), change))


def test_impossible_record_length_is_refused_before_it_is_read(tmp_path):
    length = struct.pack("<Q", 2**62)
    (tmp_path / "huge").write_bytes(length + struct.pack("<I", masked_crc(google_crc32c.value(length))))
    with pytest.raises(DataError, match="too large"):
        records_of(tmp_path / "huge")


def test_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(frame([bytes(1 << 20)])) * 20_000)
    with pytest.raises(DataError, match="expands too much"):
        for block in read_blocks(Location(tmp_path / "bomb")):
            assert block.first_record < 200


def test_spans_hold_every_record_once(foreign, monkeypatch):
    monkeypatch.setattr(container, "_CHUNK_BYTES", 100)
    records = [str(number).encode() * 5 for number in range(1, 201)]
    path = foreign(records)
    spans = cut_into_spans(Location(path), 1000)
    pieces = [records_of(path, span) for span in spans]
    assert len(spans) > 3
    assert [record for piece in pieces for record in piece] == records
    assert [piece[0] for piece in pieces] == [records[span.first_record - 1] for span in spans]


def decoded(path):
    """Give each record as {key: (kind, values)}, leaving out Features with no kind."""
    (block,) = read_blocks(Location(path))
    examples, rows = Examples(block), [{} for _ in range(len(block))]
    for key in examples.keys(sequential=False):
        lists = examples.lists(key)
        for kind, values in lists.values.items():
            remaining = iter(values.to_pylist())
            for row, number, count in zip(rows, lists.kinds, lists.counts, strict=True):
                if number == LIST_FIELDS[kind]:
                    row[key] = (kind, [next(remaining) for _ in range(count)])
    return rows


def decoded_by_protobuf(record):
    features = tf.train.Example.FromString(record).features.feature
    kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
    return {key: (kind, list(getattr(features[key], kind).value)) for key, kind in kinds.items() if kind}


VALUES = [st.integers(-(2**63), 2**63 - 1), st.floats(width=32, allow_nan=False), st.binary(max_size=150)]
FEATURES = st.dictionaries(st.sampled_from(["a", "b", "", "é"]), st.one_of(*map(st.lists, VALUES), st.none()))


@settings(max_examples=40)
@given(rows=st.lists(FEATURES, min_size=1, max_size=4), repeats=st.sampled_from([1, 30]))
def test_decoder_agrees_with_protobuf(example, tmp_path_factory, rows, repeats):
    records = [example(**row) for row in rows] * repeats
    path = tmp_path_factory.mktemp("wire") / "records"
    path.write_bytes(frame(records))
    assert decoded(path) == list(map(decoded_by_protobuf, records))


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def entry(*fields):
    return field(1, field(1, b"".join(fields)))


KEY = field(1, b"k")


@pytest.mark.parametrize("repeats", [1, 30])
@pytest.mark.parametrize(
    "record",
    [
        pytest.param(entry(KEY, field(2, field(3, b"\x08\x05\x08\xac\x02" + field(1, b"\x07")))), id="unpacked ints"),
        pytest.param(entry(KEY, field(2, field(2, b"\x0d" + struct.pack("<f", 1.5)) * 2)), id="unpacked floats"),
        pytest.param(entry(field(2, field(1, field(1, b"v"))), KEY), id="value before key"),
        pytest.param(b"".join(entry(KEY, field(2, field(3, field(1, n)))) for n in (b"\1", b"\2")), id="key twice"),
        pytest.param(entry(KEY, field(2, field(1, field(1, b"v")) + field(3, field(1, b"\1")))), id="two kinds"),
        pytest.param(entry(KEY, field(2, b"\x49" + bytes(8) + field(3, field(1, b"\1")))), id="unknown field"),
    ],
)
def test_decoder_reads_what_other_protobuf_writers_may_write(foreign, record, repeats):
    assert decoded_by_protobuf(record)
    assert decoded(foreign([record] * repeats)) == [decoded_by_protobuf(record)] * repeats


@pytest.mark.parametrize("repeats", [1, 30])
@pytest.mark.parametrize(
    "record",
    [
        b"some text",
        b"\x0a\x7f",
        b"\x0a" + b"\xff" * 11,
        entry(KEY, field(2, field(2, field(1, b"abc")))),
        entry(KEY, field(2, field(3, field(1, b"\x80")))),
        entry(field(1, b"\xff"), field(2, b"")),
    ],
)
def test_record_that_is_no_example_is_named(foreign, example, record, repeats):
    with pytest.raises((DecodeError, UnicodeDecodeError)):
        decoded_by_protobuf(record)
    with pytest.raises(DataError, match=rf"(?s)other than Examples.*record {repeats + 1}, offset"):
        decoded(foreign([example(k=[1])] * repeats + [record, example(k=[1])]))


def test_describing_tfrecords_does_not_load_tensorflow(foreign, example):
    code = (
        "import sys; from shapeline.components.lib.dataset.describe import describe;"
        "print(describe(sys.argv[1]).rows, 'tensorflow' in sys.modules)"
    )
    path = foreign([example(x=[1])] * 3)
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).split() == ["3", "False"]
