"""A file or an object reaches the raw table with every digit, zero, field and local hour."""

import json
import subprocess
import sys
from datetime import datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import cli, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.config.frames import as_frame
from harness.data import delimited, formats
from harness.data.formats import read_file, stream_file
from harness.data.frames import ColumnRequest, to_raw_table
from harness.data.sources import read_source
from harness.data.task import Task

LONG = 4111111111111111001  # A float would round it.
TOO_LONG = 12345678901234567891  # It fits uint64 and not int64.
TREES = {"label": "fraud", "method": "lightgbm"}


def task(**keys):
    return Task(name="table", label="fraud", **keys)


def read(name, **keys):
    return read_file(Path(name), task(**keys), ["fraud"]).frame


def test_invalid_json_is_placed_on_its_line():
    Path("t.jsonl").write_text('{"fraud": 1}\n\n{"fraud": 0,}\n')
    with pytest.raises(InputError, match="on line 3, column"):
        read("t.jsonl")


def chunks(name, expected=()):
    return [
        chunk.frame for chunk in stream_file(Path(name), task(), ColumnRequest.of(task(), expected))
    ]


def cells(values):
    return [None if pd.isna(cell) else cell for cell in values]


def assert_column(values, dtype, expected):
    assert str(values.dtype).startswith(dtype)
    assert cells(values) == expected


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


def csv(column):
    return write("t.csv", "x,fraud\n" + "".join(f"{cell},0\n" for cell in column))


def arff(column, kind="numeric"):
    rows = "".join(f"'{cell}',0\n" if cell else "?,0\n" for cell in column)
    header = f"@relation t\n@attribute x {kind}\n@attribute fraud {{0,1}}\n@data\n"
    return write("t.arff", header + rows)


def json_lines(records):
    return write("t.jsonl", "".join(json.dumps(record) + "\n" for record in records))


def workbook(column):
    pd.DataFrame({"x": pd.Series(column, dtype=object), "fraud": 0}).to_excel("t.xlsx", index=False)
    return "t.xlsx"


def parquet(column, **options):
    pq.write_table(pa.table({"x": column}), "t.parquet", **options)
    return "t.parquet"


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(formats, "_ROWS_PER_CHUNK", 2)


@pytest.fixture
def payments():
    random = np.random.default_rng(0)
    risk = random.random(400).round(3)
    return pd.DataFrame(
        {
            "at": pd.date_range("2024-01-01", periods=400, freq="h"),
            "kind": random.choice(["web", "shop"], 400),
            "risk": risk,
            "fraud": (risk + random.normal(0, 0.1, 400) > 0.7).astype(int),
        }
    )


# Digits, zeros and hours


@pytest.mark.parametrize("save", [csv, arff])
@pytest.mark.parametrize(
    ("usual", "last"),
    [
        ("10001", "02139"),
        ("10001", " 02139"),
        ("10001", "-007"),
        ("491701200141", "+491701200142"),
        ("1", str(TOO_LONG)),
        ("1.5", str(LONG)),
        ("1.5", "007"),
        ("12345", "12E345"),
        ("12345", "12E3"),
        ("10", "0x1F"),
        ("2024-01-01 09:00:00", "2024-01-01 09:00:00+09:00"),
        ("2024-01-01T09:00:00Z", "2024-01-01T09:00:00Z"),
        ("EU", "NA"),
        ("N/A", "null"),
    ],
)
def test_one_cell_at_the_end_of_a_file_keeps_its_column_as_written(save, usual, last, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1000)
    written = [usual] * 1500
    assert_column(read(save([*written, "", last]))["x"], "str", [*written, None, last])


@pytest.mark.parametrize("save", [csv, arff])
@pytest.mark.parametrize(
    ("written", "dtype", "expected"),
    [
        (["0", "-12", " 7 ", "NA", "", str(LONG)], "Int64", [0, -12, 7, None, None, LONG]),
        (["0.5", "+1.5", "1e+05", "2.5E3", "null"], "float64", [0.5, 1.5, 1e5, 2500, None]),
        (["TRUE", "false", "N/A"], "boolean", [True, False, None]),
        (["2024-01-31T09:30:00", "NA"], "datetime64", [datetime(2024, 1, 31, 9, 30), None]),
        (["9999-12-31"], "datetime64", [datetime(9999, 12, 31)]),
    ],
)
def test_plain_values_get_their_type(save, written, dtype, expected):
    assert_column(read(save(written))["x"], dtype, expected)


@pytest.mark.parametrize(
    ("written", "dtype", "expected"),
    [
        ([LONG, None, "NA"], "Int64", [LONG, None, None]),
        ([TOO_LONG, None, 1], "str", [str(TOO_LONG), None, "1"]),
        ([10**30, -1], "str", [str(10**30), "-1"]),
        ([LONG, 0.5], "str", [str(LONG), "0.5"]),
        ([1, 0.5, None], "float64", [1, 0.5, None]),
        ([True, None], "boolean", [True, None]),
        (["007", 7, "NA", ""], "str", ["007", "7", "NA", None]),
        (["2024-01-31T09:30:00+09:00"], "str", ["2024-01-31T09:30:00+09:00"]),
        (["2024-01-31T09:30:00", None], "datetime64", [datetime(2024, 1, 31, 9, 30), None]),
    ],
)
def test_json_values(written, dtype, expected):
    assert_column(read(json_lines({"x": cell} for cell in written))["x"], dtype, expected)


@pytest.mark.parametrize(
    ("written", "dtype", "expected"),
    [
        ([411111111111101, None, "NA"], "Int64", [411111111111101, None, None]),
        ([1, 0.5, "N/A"], "float64", [1, 0.5, None]),
        (["02139", 10001, "NA", None], "str", ["02139", "10001", "NA", None]),
        ([str(TOO_LONG), "+4917"], "str", [str(TOO_LONG), "+4917"]),
        ([datetime(2024, 1, 31, 9), None], "datetime64", [datetime(2024, 1, 31, 9), None]),
    ],
)
def test_workbook_values(written, dtype, expected):
    assert_column(read(workbook(written))["x"], dtype, expected)


@pytest.mark.parametrize(
    ("stored", "value", "dtype", "expected"),
    [
        *((kind, 7, "Int64", 7) for kind in ("int8", "int16", "int32", "uint8", "uint32")),
        ("int64", LONG, "Int64", LONG),
        ("uint64", LONG, "Int64", LONG),
        ("uint64", TOO_LONG, "str", str(TOO_LONG)),
        (pa.decimal128(38, 0), Decimal(LONG), "Int64", LONG),
        (pa.decimal128(38, 0), Decimal(TOO_LONG), "str", str(TOO_LONG)),
        (pa.decimal128(38, 10), Decimal(TOO_LONG), "str", str(TOO_LONG)),
        (pa.decimal128(38, 10), Decimal(0), "Int64", 0),
        (pa.decimal128(10, 2), Decimal("19.99"), "float64", 19.99),
        ("string", "NA", "str", "NA"),
        ("string", "7", "str", "7"),
        ("binary", b"007", "str", "007"),
        (pa.string_view(), "007", "str", "007"),
    ],
)
def test_parquet_and_arrow_values_beside_a_gap(stored, value, dtype, expected):
    column = pa.array([value, None], stored)
    in_memory = to_raw_table(as_frame(pa.table({"x": column})), "table", ColumnRequest()).frame
    for frame in (read(parquet(column)), *chunks("t.parquet"), in_memory):
        assert_column(frame["x"], dtype, [expected, None])


@pytest.mark.parametrize(
    "keys",
    [
        {"text": ["x"]},
        {"role": {"x": "category"}},
        {"role": {"x": "entity"}},
        {"columns": {"x": {"format": "text"}}},
    ],
)
def test_a_column_that_the_task_names_as_text_is_text_in_every_format(keys):
    numbers = [7, None, 411111111111101]
    texts = ["7", "", "411111111111101"]
    records = [{"x": number} for number in numbers]
    for name in (csv(texts), arff(texts), json_lines(records), workbook(numbers), parquet(numbers)):
        assert_column(read(name, **keys)["x"], "str", ["7", None, "411111111111101"])
        assert read(name, role={"x": "number"})["x"].dtype == "Int64"
    assert cells(read(csv(["1.50", "NA"]), **keys)["x"]) == ["1.50", "NA"]
    assert cells(read(parquet([LONG, None]), **keys)["x"]) == [str(LONG), None]


def test_zoned_times_keep_their_zone():
    rows = pd.DataFrame({"x": pd.to_datetime(["2024-01-31 09:00"]).tz_localize("Asia/Tokyo")})
    rows.to_parquet("t.parquet")
    objects = (rows, pl.from_pandas(rows), pa.table(rows))
    in_memory = [read_source(task(), as_frame(table)).frame for table in objects]
    for frame in (read("t.parquet"), *chunks("t.parquet"), *in_memory):
        assert str(frame["x"].dt.tz) == "Asia/Tokyo"
        assert frame["x"].dt.hour.tolist() == [9]


def test_a_hub_table_keeps_long_integers_beside_a_gap(serve, tmp_path, monkeypatch):
    class EmptyHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.end_headers()

        do_HEAD = do_GET

    monkeypatch.setenv("HF_ENDPOINT", serve(EmptyHub))
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    Path("local-set").mkdir()
    features = {
        "card": {"dtype": "int64", "_type": "Value"},
        "fraud": {"names": ["no", "yes"], "_type": "ClassLabel"},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"card": [LONG, None], "fraud": [1, 0]}, metadata=metadata)
    pq.write_table(table, "local-set/train.parquet")
    script = (
        "from harness.data.sources import Task, read_source\n"
        "task = Task(name='t', label='fraud', source={'hub': 'local-set'})\n"
        "print(read_source(task, None).frame.to_csv(index=False))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["card,fraud", f"{LONG},yes", ",no"], done.stderr


def test_files_are_joined_on_a_key_that_is_text_in_only_one_of_them():
    write("a.csv", "id,fraud\n007,0\n7,1\n")
    write("b.csv", "id,device\n7,web\n")
    joined = read_source(task(source={"files": ["a.csv", "b.csv"], "join_on": "id"}), Path())
    assert cells(joined.frame["device"]) == [None, "web"]


# Polars and Arrow

OTHER_TABLES = {
    "polars": pl.from_pandas,
    "lazy": lambda rows: pl.from_pandas(rows).lazy(),
    "arrow": lambda rows: pa.table(rows.reset_index(drop=True)),
}


@pytest.mark.parametrize("kind", OTHER_TABLES)
def test_polars_and_arrow_give_the_scores_of_pandas(kind, payments):
    convert = OTHER_TABLES[kind]
    rows = payments.assign(card=[f"c{row % 60}" for row in range(400)]).astype({"kind": "category"})
    options = TREES | {"time": "at", "entity": "card"}
    pd.testing.assert_frame_equal(
        scores(convert(rows), shots="all", folds=1, out="other", **options),
        scores(rows, shots="all", folds=1, out="pandas", **options),
    )
    expected = harness.fit(rows[:300], **options).predict(rows[350:], earlier=rows[300:350])
    model = harness.fit(convert(rows[:300]), **options)
    found = model.predict(convert(rows[350:]), earlier=convert(rows[300:350]))
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True))


@pytest.mark.parametrize("kind", OTHER_TABLES)
def test_an_estimator_reads_the_column_names_of_polars_and_arrow(kind, payments, monkeypatch):
    monkeypatch.setattr(harness.LlmClassifier, "method", "lightgbm")
    X, y = payments[["kind", "risk"]], payments["fraud"]
    expected = harness.LlmClassifier(shots="all").fit(X, y).predict_proba(X)
    classifier = harness.LlmClassifier(shots="all").fit(OTHER_TABLES[kind](X), pl.Series(y))
    assert (classifier.predict_proba(X) == expected).all()
    assert (classifier.predict_proba(OTHER_TABLES[kind](X)) == expected).all()


def test_the_widest_integers_of_polars_keep_their_digits():
    rows = pl.DataFrame({"x": pl.Series([10**30 + 1, None], dtype=pl.Int128)})
    assert cells(read_source(task(), as_frame(rows)).frame["x"]) == [str(10**30 + 1), None]


@pytest.mark.parametrize("column", [pd.Series([1]), pl.Series([1]), pa.chunked_array([[1]])])
def test_a_single_column_is_not_a_table(column):
    with pytest.raises(InputError, match="Polars DataFrame, or an Arrow table"):
        harness.run(column, **TREES)


# Nested fields

RECORDS = [
    {"device": None, "tags": [], "items": None},
    {"device": None, "tags": None, "items": None},
    {"device": {"os": "ios", "sim": {"id": LONG}}, "tags": ["a", "b"], "items": [{"n": 1}]},
    {"device": {"os": "web"}, "tags": ["é"], "items": [{"n": 2}, {"n": 3}]},
    {"device": {"os": None}, "tags": None, "items": None},
]
FLAT = {
    "device.os": [None, None, "ios", "web", None],
    "device.sim.id": [None, None, LONG, None, None],
    "tags": [None, None, "a; b", "é", None],
    "items": [None, None, '[{"n": 1}]', '[{"n": 2}, {"n": 3}]', None],
}


def as_cells(frame):
    return {key: cells(values) for key, values in frame.items()}


def test_nested_fields_are_the_same_columns_in_every_file_and_chunk(small_chunks):
    pq.write_table(pa.Table.from_pylist(RECORDS), "t.parquet")
    for name in (json_lines(RECORDS), write("t.json", json.dumps(RECORDS, indent=2)), "t.parquet"):
        assert as_cells(read(name)) == FLAT
        assert [list(chunk) for chunk in chunks(name)] == [list(FLAT)] * 3
        assert as_cells(pd.concat(chunk.astype(object) for chunk in chunks(name))) == FLAT


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_nested_fields_of_a_table_in_memory(make):
    assert as_cells(read_source(task(), as_frame(make(RECORDS))).frame) == FLAT


def test_fields_that_no_new_row_has_are_empty():
    expected = ["device.os", "device.sim.id", "other.os"]
    for records in (RECORDS[:1], RECORDS[4:]):
        pq.write_table(pa.Table.from_pylist(RECORDS[:1]), "t.parquet")
        in_memory = to_raw_table(
            pd.DataFrame(records), "rows", ColumnRequest.of(task(), expected)
        ).frame
        files = chunks(json_lines(records), expected) + chunks("t.parquet", expected)
        for frame in (in_memory, *files):
            assert as_cells(frame) == {key: [None] for key in FLAT}


def test_a_chunk_of_empty_records_has_the_columns_of_the_others(small_chunks):
    first, second = chunks(json_lines([{}, {}, {"x": 1}]))
    assert as_cells(first) == {"x": [None, None]}
    assert as_cells(second) == {"x": [1]}


def test_a_column_of_records_and_other_values_keeps_both():
    frame = read(json_lines([{"x": {"a": 1}, "x.a": 2}, {"x": "none"}]))
    assert as_cells(frame) == {"x": [None, "none"], "x.a": [1, None], "x.a_2": [2, None]}


@pytest.mark.parametrize("option", ["text", "drop", "personal"])
def test_a_record_that_an_option_names_stays_one_column(option):
    pq.write_table(pa.Table.from_pylist(RECORDS), "t.parquet")
    for name in (json_lines(RECORDS), "t.parquet"):
        assert read(name, **{option: ["device"]})["device"][3] == '{"os": "web"}'


def test_records_with_countless_keys_are_refused():
    with pytest.raises(InputError, match=r"'x' has 5,001 different fields.*--text x"):
        read(json_lines({"x": {str(row): 1}} for row in range(5001)))


def test_a_model_learns_from_a_nested_field(payments, small_chunks):
    records = [{"device": {"risk": row.risk}, "fraud": row.fraud} for row in payments.itertuples()]
    model = harness.fit(json_lines(records), **TREES)
    flat = payments[["risk", "fraud"]]
    expected = harness.fit(flat, **TREES).predict(flat[:6].shift(2))["score"]
    found = model.predict(json_lines([{"device": None}] * 2 + records[:4]))["score"]
    assert found.tolist() == expected.tolist()


# Indexes and names


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (pd.Index([5, 3, 9], name="id"), {"id": [5, 3, 9]}),
        (pd.RangeIndex(10, 16, 2, name="id"), {"id": [10, 12, 14]}),
        (pd.MultiIndex.from_arrays([[*"abc"], [4, 1, 9]], names=["id", None]), {"id": [*"abc"]}),
        (pd.Index([1, 2, 3], name="x"), {}),
        (pd.Index([5, 3, 3]), {}),
        (pd.RangeIndex(10, 13), {}),
    ],
)
def test_only_a_named_index_is_a_column(index, columns, small_chunks):
    rows = pd.DataFrame({"x": [1, 2, 3]}, index)
    rows.to_parquet("t.parquet")
    in_memory = read_source(task(), rows).frame
    for frame in (in_memory, read("t.parquet"), pd.concat(chunks("t.parquet"))):
        assert as_cells(frame) == {"x": [1, 2, 3]} | columns
        assert frame.index.tolist() == [0, 1, 2]


def test_an_index_serves_as_the_time_and_comes_back_from_predict(payments):
    indexed = payments.set_index(["at", "kind"])
    indexed.to_parquet("t.parquet")
    found = harness.fit("t.parquet", time="at", **TREES).predict(indexed)
    expected = harness.fit(payments[["risk", "fraud", "at", "kind"]], time="at", **TREES)
    assert found.index.equals(indexed.index)
    assert found["score"].tolist() == expected.predict(payments)["score"].tolist()


def test_repeated_names_are_numbered_and_the_run_says_so(payments):
    rows = payments[["kind", "risk", "risk", "at", "fraud"]]
    rows = rows.set_axis(["a", "a", "a", "a_2", "fraud"], axis=1)
    rows.to_csv("t.csv", index=False)
    rows.to_excel("t.xlsx", index=False)
    table = pa.table([values for _, values in rows.items()], names=list(rows))
    pq.write_table(table, "t.parquet")
    for source in ("t.csv", "t.xlsx", "t.parquet", rows, table):
        dataset = load_dataset(source, label="fraud")
        assert list(dataset.table.features)[:3] == ["a", "a_3", "a_4"]
        assert dataset.table.features["a_3"].tolist() == payments["risk"].tolist()
        assert "'a' is read as 'a_3', 'a' is read as 'a_4'" in " ".join(dataset.describe())


# Encodings


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_column_that_a_guessed_encoding_hides_names_the_option(name):
    rows = pd.DataFrame({"金额": np.arange(40) / 4, "是否欺诈": [0, 1] * 20})
    as_json = rows.to_json(orient="records", lines=True, force_ascii=False)
    Path(name).write_bytes((rows.to_csv(index=False) if name == "t.csv" else as_json).encode("gbk"))
    with pytest.raises(InputError, match=r"no column '是否欺诈'.*--encoding"):
        load_dataset(name, label="是否欺诈")
    assert list(load_dataset(name, label="是否欺诈", encoding="gbk").table.features) == ["金额"]


def test_an_encoding_that_is_named_or_certain_is_not_doubted():
    for encoding, named in (("cp1252", "windows-1252"), ("utf-8", None)):
        Path("t.csv").write_bytes("town,fraud\nZürich,0\n".encode(encoding))
        raw_table = read_file(Path("t.csv"), task(encoding=named), ["fraud"])
        assert raw_table.notes == ()
        with pytest.raises(InputError, match=r"Check it\.$"):
            raw_table.require(["city"], "Check it.")


def test_a_late_byte_that_is_not_utf8_names_the_option():
    Path("t.csv").write_bytes(("town,fraud\n" + "Zürich,0\n" * 200_000).encode() + b"\xfc,1\n")
    with pytest.raises(InputError, match="--encoding"):
        read("t.csv")


# Formats


def test_the_last_suffix_decides_the_format():
    assert read(write("claims.xlsx.csv", "x,fraud\n1,0\n"))["x"].tolist() == [1]
    assert read(Path(parquet([1])).rename("claims.parquet.gzip"))["x"].tolist() == [1]


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        ("date", "2024-04-03T09:30:00"),
        ('DATE "dd/MM/yyyy HH:mm"', "03/04/2024 09:30"),
        ("date \"yyyy-MM-dd'T'HH:mm:ss\"", "2024-04-03T09:30:00"),
    ],
)
def test_an_arff_date_is_read_by_its_pattern(kind, written):
    values = read(arff([written, ""], kind))["x"]
    assert_column(values, "datetime64", [datetime(2024, 4, 3, 9, 30), None])


def test_a_sparse_arff_row_has_zeros():
    header = "@relation t\n@attribute 'a b' real\n@attribute fraud {0,1}\n@data\n"
    assert read(write("t.arff", header + "{0 1.5}\n{1 1}\n"))["a b"].tolist() == [1.5, 0]


def test_a_parquet_date_of_9999_stays_so():
    parquet([datetime(9999, 12, 31)], use_deprecated_int96_timestamps=True, store_schema=False)
    for frame in (read("t.parquet"), *chunks("t.parquet")):
        assert frame["x"].tolist() == [datetime(9999, 12, 31)]


def test_a_pandas_period_in_parquet_is_not_an_integer():
    pd.DataFrame({"x": pd.period_range("2024-01", periods=1, freq="M")}).to_parquet("t.parquet")
    assert read("t.parquet")["x"].astype("str").tolist() == ["2024-01"]


def save_parts(parts):
    for name, rows in parts.items():
        path = Path("parts", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_parquet(path)
        path.with_name(f".{path.name}.crc").write_text("checksum")
    Path("parts/_SUCCESS").touch()
    return "parts"


def test_partitions_are_columns_and_parts_may_differ(small_chunks):
    folder = save_parts(
        {
            "year=2024/branch=007/part.10.parquet": {"x": [3], "late": ["new"]},
            "year=2024/branch=007/part.2.parquet": {"x": [1, 2]},
            "year=2025/branch=__HIVE_DEFAULT_PARTITION__/000000_0": {"x": [None]},
            "year=2026/branch=a%2Fb/part.0.parquet": {"x": [LONG]},
        }
    )
    assert as_cells(read(folder)) == {
        "x": [1, 2, 3, None, LONG],
        "year": [2024, 2024, 2024, 2025, 2026],
        "branch": ["007", "007", "007", None, "a/b"],
        "late": [None, None, "new", None, None],
    }
    assert [list(chunk) for chunk in chunks(folder)] == [list(read(folder))] * 3


def test_a_folder_of_parts_works_in_run_fit_and_predict(payments):
    rows = payments.sort_values("kind", ignore_index=True)[["at", "risk", "fraud", "kind"]]
    groups = rows.groupby("kind")
    save_parts({f"kind={kind}/part-0.snappy.parquet": part.iloc[:, :3] for kind, part in groups})
    pd.testing.assert_frame_equal(
        scores("parts", shots="all", folds=1, out="folder", **TREES).drop(columns="task"),
        scores(rows, shots="all", folds=1, out="frame", **TREES).drop(columns="task"),
    )
    request = json.loads(Path("folder/run.json").read_text())
    assert json.dumps(str(Path("parts").absolute())) in json.dumps(request)
    harness.fit("parts", out="model", **TREES)
    expected = harness.fit(rows, **TREES).predict(rows)
    pd.testing.assert_frame_equal(harness.predict("model", "parts"), expected)
    assert len(cli("predict", "model", "parts").stdout.splitlines()) == len(rows) + 1


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("notes.csv", "holds notes.csv.*Name one file"),
        ("_delta_log/0.json", "is a Delta table"),
        ("README", "Cannot read parts as Parquet"),
    ],
)
def test_a_folder_that_is_not_one_table_is_refused(extra, message):
    path = Path(save_parts({"part-0.parquet": {"x": [1]}}), extra)
    path.parent.mkdir(exist_ok=True)
    path.write_text("x")
    with pytest.raises(InputError, match=message):
        read("parts")


def test_parts_that_disagree_on_a_type_are_refused():
    with pytest.raises(InputError, match="Field x has incompatible types"):
        read(save_parts({"a.parquet": {"x": [1]}, "b.parquet": {"x": ["a"]}}))
