"""Parquet's values, against pyarrow's."""

import decimal
import itertools
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reference.command import Command

MESSAGE = pa.struct([("role", pa.string()), ("content", pa.string()), ("weight", pa.int8())])
SCHEMA = pa.schema(
    [
        ("text", pa.string()),
        pa.field("required", pa.large_string(), nullable=False),
        ("messages", pa.list_(MESSAGE)),
        ("nested", pa.list_(pa.list_(pa.int64()))),
        ("inner", pa.struct([("tags", pa.list_(pa.string())), ("flag", pa.bool_())])),
        ("map", pa.map_(pa.string(), pa.int32())),
        ("unsigned", pa.uint32()),
        ("single", pa.float32()),
        ("double", pa.float64()),
        ("nothing", pa.null()),
    ]
)
STRINGS = ["text", "required", "messages.list.element.content", "inner.tags.list.element"]
INTEGERS = ["nested.list.element.list.element", "map.key_value.value", "unsigned"]


def make_table(count, seed=0):
    draw = random.Random(seed)

    def maybe(value):
        return None if draw.random() < 0.2 else value

    def some(make):
        return maybe([maybe(make()) for _ in range(draw.choice([0, 1, 2, 9]))])

    def text():
        return draw.choice(
            ["", "same", "é🙂\0\n", "prefix" * draw.randrange(9) + str(draw.random())]
        )

    def integer(bits):
        return draw.choice([0, 1, -(1 << bits - 1), draw.getrandbits(draw.randrange(1, bits))])

    def message():
        return {"role": "user", "content": maybe(text()), "weight": maybe(integer(8))}

    rows = [
        {
            "text": maybe(text()),
            "required": text(),
            "messages": some(message),
            "nested": some(lambda: some(lambda: integer(64))),
            "inner": maybe({"tags": some(text), "flag": maybe(draw.random() < 0.9)}),
            "map": maybe({text().replace("\0", ""): maybe(integer(32)) for _ in range(index % 3)}),
            "unsigned": maybe(draw.getrandbits(32)),
            "single": maybe(draw.random()),
            "double": maybe(draw.gauss(0, 1e9)),
        }
        for index in range(count)
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


@pytest.fixture(scope="module")
def read(build):
    def run(*paths):
        lines = Command(build / "probe_rows").run(*paths).succeeded().stdout.split("\n")
        return [json.loads(line) for line in lines[:-1]]

    return run


def expected_of(path):
    return pq.read_table(path).to_pylist(maps_as_pydicts="strict")


def encoded(strings, numbers):
    columns = dict.fromkeys(STRINGS, strings) | dict.fromkeys(INTEGERS, numbers)
    floats = dict.fromkeys(["single", "double"], "BYTE_STREAM_SPLIT")
    return {"use_dictionary": False, "column_encoding": columns | floats}


ENCODINGS = {
    "dictionary": {},
    "overflowing dictionary": {"dictionary_pagesize_limit": 200, "write_batch_size": 16},
    "plain": {"use_dictionary": False},
    "lengths": encoded("DELTA_LENGTH_BYTE_ARRAY", "DELTA_BINARY_PACKED"),
    "prefixes": encoded("DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"),
    "old": {"version": "1.0", "use_compliant_nested_type": False, "store_schema": False},
}
LAYOUTS = [{}, {"row_group_size": 70, "data_page_size": 300, "write_page_checksum": True}]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_option_of_pyarrow(encoding, read, tmp_path):
    table, paths = make_table(300), []
    codecs = ["none", "snappy", "gzip", "zstd"]
    for codec, version, layout in itertools.product(codecs, ["1.0", "2.0"], LAYOUTS):
        paths.append(tmp_path / f"{len(paths)}.parquet")
        options = {"write_batch_size": 50} | layout | ENCODINGS[encoding]
        pq.write_table(table, paths[-1], compression=codec, data_page_version=version, **options)
    assert read(*paths) == [expected_of(paths[0])] * len(paths)


def test_few_rows_and_long_values(read, tmp_path):
    tables = [make_table(0), make_table(1), pa.table({"text": ["a" * 3000, "b" * 3_000_000]})]
    for index, (table, encoding) in enumerate(itertools.product(tables, ["plain", "dictionary"])):
        pq.write_table(table, path := tmp_path / str(index), **ENCODINGS[encoding])
        assert read(path) == [expected_of(path)]


def test_real_files(read, corpora):
    paths = sorted((corpora / "parquet").glob("*.parquet"))
    assert paths
    assert read(*paths) == [expected_of(path) for path in paths]


def test_types_that_json_lacks(read, tmp_path):
    columns = {
        "time": pa.array([5], pa.timestamp("ms")),
        "decimal": [decimal.Decimal("1.5")],
        "nan": [float("nan")],
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "json": pa.array(['{"a": [1]}'], pa.json_()),
        "map": pa.array([{1: 2}], pa.map_(pa.int8(), pa.int8())),
    }
    pq.write_table(pa.table(columns), path := tmp_path / "a.parquet")
    row = {"time": 5, "decimal": None, "nan": None, "huge": 2.0**64, "json": {"a": [1]}}
    assert read(path) == [[row | {"map": [{"key": 1, "value": 2}]}]]


def test_other_columns_are_not_read(pare, tiny, tmp_path):
    table = pa.table({"image": [b"\xff"], "text": ["kalo"], "body": ["mi"]})
    codecs = {"image": "brotli", "text": "zstd", "body": "lz4"}
    pq.write_table(table, path := tmp_path / "a.parquet", compression=codecs)
    assert pare.json("tokenize", tiny, data=path)["records"] == 1
    pare.run("tokenize", tiny, data=path, text_field="body").failed("row 1", "LZ4", "Snappy")
    pare.run("tokenize", tiny, data=path, text_field="bod").failed("found: image, text, body")


def test_a_row_cannot_swell_past_the_limit(read, tmp_path):
    words = pa.DictionaryArray.from_arrays(pa.array([0] * 600), ["a" * 500_000])
    table = pa.table({"list": pa.ListArray.from_arrays([0, 600], words)})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert "limit of 256 MiB" in read(path)[0]


@pytest.mark.parametrize("encoding", ["dictionary", "lengths", "prefixes"])
def test_damage_is_located_or_harmless(encoding, read, tmp_path):
    """Without checksums, a changed value cannot be noticed; then the sanitizers judge alone."""
    draw, table = random.Random(0), make_table(12)
    for has_checksums in False, True:
        options = {"write_page_checksum": has_checksums, "store_schema": False}
        options |= {"data_page_version": "2.0" if has_checksums else "1.0", "compression": "none"}
        pq.write_table(table, whole := tmp_path / "whole", **options | ENCODINGS[encoding])
        data, paths = whole.read_bytes(), [tmp_path / f"{i}.parquet" for i in range(400)]
        for path in paths:
            at = draw.randrange(len(data))
            path.write_bytes(data[:at] + bytes([draw.randrange(256)]) + data[at + 1 :])
        results = zip(paths, read(*paths), strict=True)
        errors = [(path, result) for path, result in results if isinstance(result, str)]
        assert all(error.startswith(str(path)) for path, error in errors)
        assert sum("at offset" in error for _, error in errors) > (150 if has_checksums else 30)
    paths[0].write_bytes(data[:-1])
    assert "cut off" in read(paths[0])[0]
