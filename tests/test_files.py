"""A file as people save it gives the clean file's table, or a message that names the cause."""

import gzip
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import real_data, scores

from benchmarks.cases import load_dataset
from harness import InputError


def claims(seed=0, count=120):
    random = np.random.default_rng(seed)
    days = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(random.integers(10**6, size=count), "min")
    return pd.DataFrame(
        {
            "claim id": [f"K{number}" for number in random.permutation(count)],
            "filed": days.astype("datetime64[us]"),
            "amount": (random.lognormal(7, 2, count) * random.choice([1, 1, -1], count)).round(2),
            "share": np.where(random.random(count) < 0.1, np.nan, random.random(count).round(2)),
            "items": random.integers(5000, size=count) * 7,
            "town": random.choice(["Zürich", "São Paulo", "a; b, c", 'the "old" one'], count),
            "urgent": random.random(count) < 0.5,
            "fraud": (np.arange(count) % 3 == 0).astype(int),
        }
    )


def csv(rows, name="saved.csv", before="", after="", encoding="utf-8", edit=str, **options):
    text = before + edit(rows.to_csv(index=False, **options)) + after
    Path(name).write_bytes(text.encode(encoding))
    return name


def formatted(rows, column, form):
    return rows.assign(**{column: rows[column].map(form, na_action="ignore")})


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


def compressed(rows, name, compress):
    Path(name).write_bytes(compress(rows.to_csv(index=False).encode()))
    return name


def zipped(rows):
    with zipfile.ZipFile("saved.zip", "w") as archive:
        archive.writestr("inner.csv", rows.to_csv(index=False))
    return "saved.zip"


def workbook(rows, **sheets):
    with pd.ExcelWriter("saved.xlsx") as book:
        for name, other in sheets.items():
            other.to_excel(book, sheet_name=name, index=False)
        rows.to_excel(book, sheet_name="claims", index=False, startrow=3, startcol=1, na_rep="#N/A")
        book.sheets["claims"]["A1"] = "Claims, first quarter"
    return "saved.xlsx"


def json_lines(rows):
    records = rows.assign(filed=rows["filed"].astype(str)).to_dict("records")
    lines = (
        json.dumps({k: v for k, v in record.items() if v == v or record is records[0]})
        for record in records
    )
    Path("saved.jsonl").write_text("\n".join(lines))
    return "saved.jsonl"


def arff(rows):
    import arff

    rows = rows.astype({"filed": str, "urgent": str})
    kinds = [(k, "STRING" if v.dtype == "str" else "REAL") for k, v in rows.items()]
    content = {"relation": "claims", "attributes": kinds, "data": rows.to_numpy().tolist()}
    Path("saved.arff").write_text(arff.dumps(content), encoding="utf-8")
    return "saved.arff"


def with_empty_rows(rows):
    lines = rows.to_csv(index=False).splitlines()
    lines[50:50] = ["", ",,,,,,,", " , , ,,,,,", "  "]
    Path("saved.csv").write_text("\n".join([*lines, ",,,", ""]), encoding="utf-8")
    return "saved.csv"


EQUIVALENT_FILES = {
    "bom and crlf": lambda f: csv(f, encoding="utf-8-sig", lineterminator="\r\n"),
    "windows-1252": lambda f: csv(f, encoding="cp1252"),
    "utf-16 with tabs": lambda f: csv(f, "saved.txt", encoding="utf-16", sep="\t"),
    "decomposed accents": lambda f: csv(f.assign(town=f["town"].str.normalize("NFD"))),
    "semicolons": lambda f: csv(f, sep=";"),
    "pipes": lambda f: csv(f, sep="|"),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "thousands": lambda f: csv(
        formatted(formatted(f, "amount", "{:,}".format), "items", "{:,}".format)
    ),
    "european thousands": lambda f: csv(
        formatted(formatted(f, "amount", european), "items", lambda n: european(n)[:-3]),
        sep=";",
        decimal=",",
    ),
    "spaces in numbers": lambda f: csv(
        formatted(f, "items", lambda n: f"{n:,}".replace(",", "\xa0"))
    ),
    "dollars": lambda f: csv(
        formatted(f, "amount", lambda n: f"{'-' if n < 0 else ''}${abs(n):,.2f}")
    ),
    "accounting": lambda f: csv(
        formatted(f, "amount", lambda n: f"{n} USD" if n > 0 else f"({-n})")
    ),
    "euros": lambda f: csv(
        formatted(f, "amount", lambda n: f"{european(n)} €"),
        encoding="cp1252",
        sep=";",
        decimal=",",
    ),
    "percent": lambda f: csv(formatted(f, "share", "{:.0%}".format)),
    "title": lambda f: csv(f, before='Claims; all of them\n"Made on 1 May, 2020",,,,,,,\n\n'),
    "separator line": lambda f: csv(f, before="sep=;\n", sep=";"),
    "empty rows": with_empty_rows,
    "trailing commas": lambda f: csv(f, edit=lambda text: text.replace("\n", ",,\n")),
    "stray spaces": lambda f: csv((" " + f.astype(str).fillna("NA") + " ").add_prefix(" ")),
    "all quoted": lambda f: csv(f, quoting=1),
    **{
        f"missing as {word}": lambda f, word=word: csv(f, na_rep=word)
        for word in ("NA", "#N/A", "-", "?")
    },
    **{
        form: lambda f, form=form: csv(f, date_format=form)
        for form in (
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%d.%m.%Y %H:%M:%S",
            "%d-%b-%Y %H:%M",
            "%B %d, %Y %H:%M",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%dT%H:%M:%SZ",
        )
    },
    **{
        f"labels {words}": lambda f, words=words: csv(
            f.assign(fraud=np.array(words.split())[f["fraud"]])
        )
        for words in ("0.0 1.0", "n Y", "No YES", "FALSE TRUE", "Legit fraud")
    },
    "gzip": lambda f: compressed(f, "saved.csv.gz", gzip.compress),
    "xz": lambda f: compressed(f, "saved.csv.xz", lzma.compress),
    "zip": zipped,
    "parquet": lambda f: f.to_parquet("saved.parquet") or "saved.parquet",
    "xlsx": lambda f: workbook(f, notes=pd.DataFrame({"read me": ["first"]})),
    "json lines": json_lines,
    "arff": arff,
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_other_forms_of_a_file_are_the_same_table(form):
    for seed in range(3):
        rows = claims(seed)
        dataset = load_dataset(EQUIVALENT_FILES[form](rows), label="fraud")
        expected = rows.iloc[:, 1:-1].astype({"items": float, "urgent": float, "town": "category"})
        features = dataset.table.features.drop(columns=["filed_hour", "filed_weekday"])
        pd.testing.assert_frame_equal(features, expected, check_exact=True)
        assert dataset.record == load_dataset(rows, label="fraud").record


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_formatting_conventions_gives_the_same_table(seed):
    random = np.random.default_rng(seed)
    rows = claims(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    comma = pick(False, True)
    grouped = pick(False, True)
    sign = pick("{}", "{} €", "$ {}", " {} ")
    number = european if comma else "{:,.2f}".format
    thousands_separator = "." if comma else ","
    marks = str.maketrans("", "", "" if grouped else thousands_separator)
    name = csv(
        formatted(rows, "amount", lambda n: sign.format(number(n).translate(marks))),
        before=pick("", "Claims\n\n", '"a, b; c"\r\n'),
        after=pick("", "\n\n"),
        encoding=pick("utf-8", "utf-8-sig", "cp1252", "utf-16"),
        sep=pick(",", ";", "\t", "|"),
        decimal="," if comma else ".",
        na_rep=pick("", "NA", "#N/A", "null"),
        quoting=pick(0, 1),
        lineterminator=pick("\n", "\r\n"),
        date_format=pick(None, "%d/%m/%Y %H:%M", "%m-%d-%Y %I:%M:%S %p", "%d %b %Y %H:%M"),
    )
    assert load_dataset(name, label="fraud").record == load_dataset(rows, label="fraud").record


def with_cell(rows, column, value, **options):
    rows = rows.astype({column: object})
    rows.loc[7, column] = value
    return csv(rows, before="A title\n", **options)


def with_ambiguous_date(rows):
    return rows.assign(filed=pd.Timestamp(2020, 4, 3))


COLUMNS_WITHOUT_DECIMALS = ["items", "town", "fraud"]
REJECTED_FILES = {
    r"'amount', row 7 \(line 10\): 'oops' is not a number.*--text": lambda f: with_cell(
        f, "amount", "oops"
    ),
    r"'urgent', row 7.*'maybe' is not a number": lambda f: with_cell(f, "urgent", "maybe"),
    r"'amount', row 7.*'12,5' is not a number with a decimal point": lambda f: with_cell(
        f, "amount", "12,5"
    ),
    r"'amount', row 7.*another currency": lambda f: with_cell(
        formatted(f, "amount", "${}".format), "amount", "€5"
    ),
    r"'items', row \d+ \(line \d+\).*'\d+,\d+' is an ambiguous number.*--decimal": lambda f: csv(
        formatted(f[COLUMNS_WITHOUT_DECIMALS], "items", "{:,}".format)
    ),
    r"'items'.*'\d+\.\d+' is an ambiguous number": lambda f: csv(
        formatted(f[COLUMNS_WITHOUT_DECIMALS], "items", lambda n: european(n)[:-3]), sep=";"
    ),
    r"'filed', row 0 \(line 2\).*'03/04/2020' is an ambiguous date.*--dates day-first": lambda f: (
        csv(with_ambiguous_date(f), date_format="%d/%m/%Y")
    ),
    r"'filed', row 7.*'04/25/2020' is not day-first": lambda f: with_cell(
        formatted(f, "filed", "{:%d/%m/%Y}".format), "filed", "04/25/2020"
    ),
    r"'filed', row 7.*'soon' is not a date": lambda f: with_cell(f, "filed", "soon"),
    r"'town', row 7.*over 100,000 characters": lambda f: with_cell(f, "town", "x" * 100_001),
    "line 122 has 9 values and the header has 8": lambda f: csv(f, after="1,2,3,4,5,6,7,8,9\n"),
    "line 122 opens a quote": lambda f: csv(
        f, after='K,,1,1,1,"Rome,True,0\n' + "K,,1,1,1,a,,0\n" * 9
    ),
    "line 122 opens a quote that": lambda f: csv(f[["fraud", "town"]], after='0,"Rome\n1,a\n1,b\n'),
    "line 122 has 2 values": lambda f: csv(f.iloc[:, ::-1], after="1,2\n"),
    "must have two values, and has 3": lambda f: with_cell(f, "fraud", "maybe"),
    "must have two values, and has 1": lambda f: csv(f.assign(fraud=0)),
    "--positive": lambda f: csv(f.assign(fraud=f["fraud"] + 1)),
    "Did you mean 'is_fraud'": lambda f: csv(f.rename(columns={"fraud": "is_fraud"}), sep=";"),
    "5,001 columns": lambda f: csv(pd.DataFrame([range(5001)])),
    "2 sheets.*--sheet": lambda f: workbook(f, copy=f),
    "as a workbook": lambda f: csv(f, "saved.xlsx"),
    "as Parquet": lambda f: csv(f, "saved.parquet"),
    "as JSON Lines": lambda f: csv(f, "saved.jsonl"),
    "as ARFF": lambda f: csv(f, "saved.arff"),
    "as CSV": lambda f: csv(f, "saved.csv.gz"),
    "no rows": lambda f: csv(f[:0]),
    "no file": lambda f: "absent.csv",
}


@pytest.mark.parametrize("message", REJECTED_FILES)
def test_ambiguous_and_malformed_files_get_a_message(message):
    with pytest.raises(InputError, match=message):
        load_dataset(REJECTED_FILES[message](claims()), label="fraud")


def test_the_option_that_a_message_suggests_solves_the_problem():
    rows = claims()

    def read(column, name, **options):
        return load_dataset(name, label="fraud", **options).table.features[column]

    name = csv(formatted(rows[COLUMNS_WITHOUT_DECIMALS], "items", "{:,}".format))
    assert read("items", name, decimal="point").tolist() == rows["items"].tolist()
    assert read("items", name, decimal="comma").max() < 1000
    name = csv(with_ambiguous_date(rows), date_format="%d/%m/%Y")
    assert read("filed", name, dates="day-first")[0] == pd.Timestamp(2020, 4, 3)
    assert read("filed", name, dates="month-first")[0] == pd.Timestamp(2020, 3, 4)
    assert read("urgent", with_cell(rows, "urgent", "maybe"), text="urgent")[7] == "maybe"
    assert (
        read("town", csv(rows.assign(town="Киев"), encoding="cp1251"), encoding="cp1251")[0]
        == "Киев"
    )
    assert len(read("town", workbook(rows, copy=rows[:90]), sheet="copy")) == 90


def test_a_time_in_a_spreadsheets_days_asks_for_its_unit():
    rows = claims().assign(customer=list("abcdef") * 20)
    days = rows.assign(filed=(rows["filed"] - pd.Timestamp(1899, 12, 30)) / pd.Timedelta(days=1))
    options = {"label": "fraud", "time": "filed", "entity": "customer"}
    with pytest.raises(InputError, match=r"'filed', row 0 \(line 2\).*--time-unit days"):
        load_dataset(csv(days), **options)
    pd.testing.assert_frame_equal(
        load_dataset(csv(days), time_unit="days", **options).table.features,
        load_dataset(csv(rows), **options).table.features,
    )


def test_two_spellings_of_a_value_are_reported():
    assert (
        "'ZÜRICH'"
        in load_dataset(with_cell(claims(), "town", "ZÜRICH"), label="fraud").describe()[0]
    )


def test_windows_1252_is_detected_from_an_accent_at_the_end_of_a_file():
    rows = pd.concat([claims().assign(town="Rome")] * 200, ignore_index=True)
    rows.loc[len(rows) - 1, "town"] = "Zürich"
    dataset = load_dataset(csv(rows, encoding="cp1252"), label="fraud")
    assert (
        dataset.table.features["town"].iloc[-1] == "Zürich" and "Windows" in dataset.describe()[0]
    )


def test_impossible_dates_are_counted_and_stop_a_time_split():
    name = with_cell(claims(), "filed", "2020-11-31 10:00:00")
    dataset = load_dataset(name, label="fraud")
    assert "row 7 (line 10): '2020-11-31 10:00:00' is an impossible date" in dataset.describe()[0]
    assert dataset.table.features["filed"].isna().tolist() == [row == 7 for row in range(120)]
    with pytest.raises(InputError, match=r"row 7 \(line 10\).*--skip-bad-times"):
        load_dataset(name, label="fraud", time="filed")
    dataset = load_dataset(name, label="fraud", time="filed", skip_bad_times=True)
    assert dataset.table.labels[7] == -1 and "1 row without a valid time" in dataset.describe()[0]


@pytest.mark.parametrize("cut_short", [False, True])
def test_rows_without_a_label_are_counted_and_keep_the_others_ids(cut_short):
    rows = claims()
    path = Path(with_cell(rows, "fraud", None))
    if cut_short:
        path.write_bytes(path.read_bytes().replace(b",\n", b"\n"))
    dataset = load_dataset(path, label="fraud")
    assert dataset.test.rows().tolist() == [row for row in range(120) if row != 7]
    assert dataset.table.features["amount"][8] == rows["amount"][8]
    assert "1 row without a label" in dataset.describe()[0]


def test_long_account_numbers_keep_their_digits_when_one_is_missing():
    cards = pd.array([4111111111111111000 + row % 60 for row in range(119)] + [None], "Int64")
    dataset = load_dataset(csv(claims().assign(card=cards)), label="fraud", entity="card")
    assert len(np.unique(dataset.table.events.accounts)) == 61


def test_the_claims_workbook_and_csv_give_the_same_scores():
    options = {"label": "fraud_reported", "method": "lightgbm", "shots": [16, "all"]}
    first, second = (
        scores(real_data(f"own-files/insurance_claims.{kind}"), out=kind, **options)
        for kind in ("csv", "xlsx")
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize(
    ("name", "options", "expected_note"),
    [
        (
            "own-files/ethereum_fraud.csv",
            {"label": "FLAG"},
            "identifiers: Unnamed: 0, Index, Address",
        ),
        ("own-files/cloudwalk_chargebacks.csv", {"label": "has_cbk"}, "one of 152 such cells"),
        ("own-files/dmc2019_selfcheckout_train.csv", {"label": "fraud"}, "5-fold cross-validation"),
        ("own-files/bank-additional.csv", {"label": "y"}, "bank-additional.csv has 1 row without"),
        (
            "tabllm/credit-g.arff",
            {"label": "class", "positive": "bad"},
            "Numeric features: duration",
        ),
    ],
)
def test_real_files(name, options, expected_note):
    assert expected_note in " ".join(load_dataset(real_data(name), **options).describe())


def test_a_nul_character_is_refused_with_its_line():
    Path("saved.csv").write_bytes(b"memo,fraud\nrent,0\ngi\0ft,1\n")
    with pytest.raises(InputError, match="line 3 has a NUL character"):
        load_dataset("saved.csv", label="fraud")
