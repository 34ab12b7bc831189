"""Columns as people have them: codes, times, labels, roles, and the messages on bad cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli

import harness
from benchmarks.cases import load_dataset
from harness import InputError

ROWS = 300
MOMENTS = pd.Series(
    pd.Timestamp(2024, 1, 1)
    + pd.to_timedelta(np.sort(np.random.default_rng(0).integers(90 * 86400, size=ROWS)), "s")
).astype("datetime64[us]")
SECONDS = MOMENTS.astype("int64") // 10**6
TREES = {"label": "fraud", "method": "lightgbm"}


def pick(values, seed=0):
    return np.random.default_rng(seed).choice(np.array(values, object), ROWS)


def table(**columns):
    random = np.random.default_rng(1)
    defaults = {"amount": random.lognormal(4, 1, ROWS).round(2), "fraud": random.random(ROWS) < 0.3}
    return pd.DataFrame(defaults | columns)


def saved(rows, name="rows.csv"):
    if name.endswith(".parquet"):
        rows.to_parquet(name)
    else:
        rows.to_csv(name, index=False)
    return name


def read(rows, name="rows.csv", **options):
    return load_dataset(saved(rows, name), label="fraud", **options).table


def prompt(rows, tiny, **options):
    options = {"label": "fraud", "shots": 0, "rows": [0], "model": tiny, "folds": 5} | options
    return harness.show_prompts("json", saved(rows), **options)[0]["prompt"]


@pytest.mark.parametrize(
    "codes",
    [
        ["02139", "10001", "94110"],
        ["+491701200142", "+491701200143"],
        ["40817810500001230135", "40817810500001230136"],
        ["4081781050000123013", "4081781050000123014"],
        ["V5861", "E8788", "25000", "4019", "496", "0389"],
        ["250.01", "428", "V57", "414.1"],
        ["0", "1", "2", "3+"],
        ["NA", "EU", "APAC"],
    ],
    ids=str,
)
def test_codes_are_categories_as_they_were_written(codes):
    values = pick(codes)
    assert read(table(x=values)).features["x"].tolist() == values.tolist()


def test_na_is_missing_among_words_and_numbers():
    features = read(table(x=pick(["NA", "web", "shop"]), y=pick(["NA", "1", "2.5"]))).features
    assert features["x"].cat.categories.tolist() == ["shop", "web"]
    assert features["y"].dtype == float and features["y"].isna().any()


@pytest.mark.parametrize("spell", ["4081781050000123{:04}", "+49170120{:04}", "{:06}"])
def test_accounts_of_digits_have_the_history_of_named_ones(spell):
    owners = pick(range(80))
    named, digits = (
        read(table(at=MOMENTS, account=list(map(form.format, owners))), time="at").features
        for form in ("A{}", spell)
    )
    assert named["account_earlier_count"].max() > 3
    pd.testing.assert_frame_equal(digits, named)


def test_accounts_that_differ_in_their_zeros_stay_apart():
    rows = table(at=MOMENTS, account=pick(["7", "07", "007"]))
    counts = read(rows, time="at", entity="account").features["account_earlier_count"]
    assert counts.tolist() == rows.groupby("account").cumcount().tolist()


@pytest.mark.parametrize(
    "codes",
    [
        ["001", "007", "020"],
        ["007", "12", "0345"],
        ["V57", "0389", "496"],
        ["+4917012001", "+4917012002"],
    ],
    ids=str,
)
@pytest.mark.parametrize(("dtype", "name"), [(int, "new.parquet"), (float, "new.csv")])
def test_codes_match_between_fit_and_predict(codes, dtype, name):
    branch = pick(codes)
    rows = table(branch=branch, fraud=branch == codes[1])
    model = harness.fit(saved(rows), **TREES)
    new = rows[rows["branch"].str.fullmatch(r"\+?\d+")]
    expected = model.predict(saved(new, "text.csv"))["score"]
    assert expected.nunique() > 1
    actual = model.predict(saved(new.astype({"branch": dtype}), name))["score"]
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("convert", [str, int])
def test_accounts_with_a_plus_keep_their_history_in_predict(convert):
    owners = pick(range(60))
    rows = table(at=MOMENTS, account_id=[f"+49170120{owner:04}" for owner in owners])
    rows["fraud"] = rows.groupby("account_id")["at"].diff() < pd.Timedelta(days=5)
    model = harness.fit(saved(rows[:260]), time="at", **TREES)
    new = rows[260:].assign(account_id=rows["account_id"].map(convert))
    predictions = model.predict(saved(new, "new.parquet"))
    assert ((predictions["probability"] > 0.5) == new["fraud"].to_numpy()).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("age_of_account", pick(range(120)), "number"),
        ("orders_per_id", pick(range(120)), "number"),
        ("visit_number", np.random.default_rng(0).exponential(30, ROWS).astype(int), "number"),
        ("total_cents", [f"{n:08}" for n in pick(range(9000))], "number"),
        ("account", pick(range(120)), "entity"),
        ("store_nbr", pick(range(1, 90)), "entity"),
        ("zip_code", pick(range(10_000, 99_999)), "category"),
        ("mcc", pick([5411, 5812, 7995]), "category"),
        ("x", [f"T{n}" for n in range(ROWS)], "identifier"),
        ("x", [f"u{n}@post.example" for n in range(ROWS)], "text"),
        ("x", [f"https://shop.example/{n}" for n in range(ROWS)], "text"),
        ("x", [f"书本账单{chr(0x4E00 + n)}" for n in range(ROWS)], "text"),
        ("x", pick(range(10**9, 2 * 10**9, 999_983)), "number"),
        ("x", SECONDS, "date"),
        ("x", MOMENTS.dt.strftime("%Y%m%d"), "date"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_roles_come_from_values_with_names_as_a_hint(name, values, role):
    assert role_of(read(table(**{name: values})), name) == role


def role_of(loaded, name):
    if name in loaded.task.entities:
        return "entity"
    if name not in loaded.features:
        return "identifier"
    if name in loaded.task.text_columns:
        return "text"
    return {"f": "number", "M": "date", "O": "category"}[loaded.features[name].dtype.kind]


@pytest.mark.parametrize("role", ["number", "category", "text", "date", "entity", "identifier"])
@pytest.mark.parametrize("name", ["x", "user_id"])
def test_a_user_can_give_a_column_any_role(role, name):
    rows = table(**{name: pick(range(1_700_000_000, 1_700_000_090))})
    assert role_of(read(rows, role=f"{name}={role}"), name) == role


def test_a_role_reaches_a_task_file_and_a_saved_model():
    saved(table(user_id=pick(range(90)), wait=pick(["1:30", "2:05"])))
    options = ["--label", "fraud", "--role", "user_id=number", "--role", "wait=duration"]
    cli("task", "new", "rows.csv", *options)
    features = load_dataset("rows").table.features
    assert features["user_id"].dtype == float and set(features["wait"]) == {5400, 7500}
    assert role_of(load_dataset("rows", role={"user_id": "entity"}).table, "user_id") == "entity"
    assert harness.fit("rows", method="lightgbm").predict("rows.csv")["score"].notna().all()
    with pytest.raises(InputError, match=r"no column 'usr'.*Check --role"):
        load_dataset("rows.csv", label="fraud", role="usr=number")
    with pytest.raises(InputError, match="category"):
        load_dataset("rows.csv", label="fraud", role="user_id=colour")


def test_only_accounts_that_share_their_label_are_split_by_group():
    owners = pick(range(60))
    risky = owners % 3 == 0
    rows = table(fraud=np.random.default_rng(2).random(ROWS) < np.where(risky, 0.8, 0.02))
    codes = [f"K{owner}" for owner in owners]
    assert read(rows.assign(merchant_id=codes)).task.split.kind == "stratified"
    assert read(rows.assign(merchant_id=codes, fraud=risky)).task.split.kind == "group"
    assert read(rows.assign(wallet_id=codes)).task.split.kind == "group"


def zoned(zone, form):
    return MOMENTS.dt.tz_localize("UTC").dt.tz_convert(zone).dt.strftime(form)


@pytest.mark.parametrize(
    "written",
    [
        SECONDS,
        SECONDS + 0.0,
        SECONDS * 10**3,
        SECONDS * 10**6,
        SECONDS * 10**9,
        SECONDS.where(SECONDS.index < 150, SECONDS * 10**3),
        MOMENTS.dt.strftime("%Y%m%d%H%M%S"),
        MOMENTS.dt.strftime("%a %b %d %H:%M:%S UTC %Y"),
    ],
    ids=lambda written: str(written.iloc[-1]),
)
def test_times_as_numbers_give_the_features_of_dates(written):
    users = pick([f"U{n}" for n in range(70)])
    clean, other = (table(ts=values, user_id=users) for values in (MOMENTS, written))
    expected = read(clean, time="ts").features
    assert expected["ts_hour"].tolist() == MOMENTS.dt.hour.tolist()
    assert expected["ts_weekday"].tolist() == MOMENTS.dt.day_name().tolist()
    pd.testing.assert_frame_equal(read(other, time="ts").features, expected)

    model = harness.fit(saved(clean.assign(fraud=MOMENTS.dt.hour < 6)[:290]), time="ts", **TREES)
    scores = [model.predict(saved(rows[290:]), remember=False) for rows in (clean, other)]
    pd.testing.assert_frame_equal(*scores)


@pytest.mark.parametrize(
    ("form", "options"), [("%Y%m%d", {}), ("%d%m%Y", {}), ("%y%m%d", {"dates": "year-first"})]
)
def test_a_day_written_as_digits_is_a_date(form, options):
    loaded = read(table(day=MOMENTS.dt.strftime(form)), time="day", **options)
    assert loaded.events.times.tolist() == (SECONDS // 86400 * 86400).tolist()


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        (MOMENTS.dt.strftime("%y%m%d"), "--dates year-first or --dates day-first"),
        (SECONDS * 10, "--time-unit milliseconds"),
        (SECONDS // 86400 + 25569, "--time-unit days"),
    ],
    ids=range(3),
)
def test_a_time_in_real_doubt_is_asked_about(values, advice):
    with pytest.raises(InputError, match=advice):
        read(table(at=values), time="at")


def test_a_stated_unit_gives_the_right_weekday_or_none():
    days = read(table(at=SECONDS / 86400 + 25569), time="at", time_unit="days").features
    assert days["at_weekday"].tolist() == MOMENTS.dt.day_name().tolist()
    steps = read(table(at=np.arange(ROWS) * 5), time="at", time_unit="hours").features
    assert steps.columns.tolist() == ["amount", "at_hour"]


@pytest.mark.parametrize(
    ("zone", "form"),
    [
        ("America/New_York", "%Y-%m-%d %H:%M:%S %Z"),
        ("America/Chicago", "%m/%d/%Y %I:%M:%S %p %Z"),
        ("Europe/Paris", "%Y-%m-%dT%H:%M:%S%z"),
        ("Asia/Kolkata", "%Y-%m-%d %H:%M:%S Asia/Kolkata"),
        ("Europe/Paris", "%Y-%m-%dT%H:%M:%S%z[Europe/Paris]"),
        ("Etc/GMT-9", "%d %b %Y %H:%M:%S UTC+9"),
    ],
)
def test_a_zoned_time_is_ordered_in_utc_and_keeps_its_local_hour(zone, form):
    local = MOMENTS.dt.tz_localize("UTC").dt.tz_convert(zone)
    for loaded in (
        read(table(at=zoned(zone, form)), time="at"),
        read(table(at=local), "rows.parquet", time="at"),
    ):
        assert loaded.events.times.tolist() == SECONDS.tolist()
        assert loaded.features["at_hour"].tolist() == local.dt.hour.tolist()


@pytest.mark.parametrize("zones", [["XYZ"], ["CST", "JST"], ["Mars/Olympus"]], ids=str)
def test_an_unknown_or_ambiguous_zone_is_named(zones):
    with pytest.raises(InputError, match="unknown or ambiguous time zone"):
        read(table(at=MOMENTS.astype("str") + " " + pick(zones)), time="at")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["01:30:00", "23:15:00"], [1.5, 23.25]),
        (["1:30 AM", "11:15 PM"], [1.5, 23.25]),
        (["36:00:05", "0:01:00"], [129_605, 60]),
        (["2h 30m", "45s"], [9000, 45]),
        (["1 days 02:00:00", "PT90S"], [93_600, 90]),
        (["5.00 CR", "1,200.50 DR"], [-5, 1200.5]),
        (["5.00 DR", "7.25"], [-5, 7.25]),
    ],
    ids=str,
)
def test_times_of_day_durations_and_credits_are_numbers(values, expected):
    assert read(table(x=np.resize(values, ROWS))).features["x"][:2].tolist() == expected


def test_typed_durations_and_times_of_day_are_numbers():
    rows = table(wait=MOMENTS - MOMENTS[0], at=MOMENTS.dt.time)
    features = read(rows, "rows.parquet").features
    np.testing.assert_allclose(features["wait"], SECONDS - SECONDS[0])
    np.testing.assert_allclose(features["at"], SECONDS % 86400 / 3600)


def test_prompts_get_readable_features(tiny):
    rows = table(
        ts=SECONDS * 1000,
        opened=MOMENTS.dt.normalize() - pd.to_timedelta(pick(range(3, 90)), "D"),
        zip=np.resize(["02139", "10001"], ROWS),
        clock=np.resize(["01:21", "13:00"], ROWS),
        wait=np.resize(["3 days 12:00:00", "0:00:40"], ROWS),
        email=[f"u{n}@{('post', 'mail')[n % 2]}.example" for n in range(ROWS)],
    )
    text = prompt(rows, tiny, time="ts", split="stratified")
    for part in (
        '"02139"',
        '"01:21"',
        '"3.5 days"',
        f'"ts hour": {MOMENTS[0].hour}',
        '"ts weekday": "Monday"',
        '"days from opened to ts"',
        '"email": "[email]"',
        '"email domain": "post.example"',
    ):
        assert part in text
    assert str(SECONDS[0]) not in text
    hidden = prompt(rows, tiny, time="ts", split="stratified", personal=["email", "opened"])
    assert "post.example" not in hidden and '"days from opened to ts": "[personal]"' in hidden


def test_a_dropped_column_takes_its_generated_features_along():
    rows = table(at=MOMENTS, closed=MOMENTS + pd.to_timedelta(pick(range(900)), "h"))
    drop = ["closed", "closed_hour", "at_weekday"]
    assert read(rows, time="at", drop=drop).features.columns.tolist() == ["amount", "at_hour"]
    cli("task", "new", "rows.csv", "--label", "fraud", "--time", "at")
    assert not load_dataset("rows", drop="closed").table.features.filter(like="closed").size


def test_infinite_numbers_are_counted_and_missing():
    rows = table(ratio=pick(range(50)) / 7)
    rows.loc[[3, 5, 8], "ratio"] = ["inf", "-Infinity", "∞"]
    loaded = read(rows)
    assert np.flatnonzero(loaded.features["ratio"].isna()).tolist() == [3, 5, 8]
    assert any("3 infinite numbers are treated as missing" in note for note in loaded.notes)
    assert harness.fit("rows.csv", **TREES).predict("rows.csv")["score"].notna().all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"positive": "illicit", "negative": "licit"}, [1, 0, -1, -1]),
        ({"positive": "illicit", "negative": "rest"}, [1, 0, 0, -1]),
        ({"positive": "Illicit", "negative": ["licit", "unknown"]}, [1, 0, 0, -1]),
        ({"negative": ["licit", "unknown"]}, [1, 0, 0, -1]),
    ],
    ids=str,
)
def test_a_label_of_three_values(options, expected):
    rows = table(fraud=np.resize(["illicit", "licit", "unknown", ""], ROWS))
    assert read(rows, **options).labels[:4].tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--negative rest"),
        ({"negative": "rest"}, "with --positive"),
        ({"positive": "a", "negative": "d"}, "no value 'd'"),
        ({"positive": "a", "negative": "a"}, "both --positive and --negative"),
    ],
    ids=str,
)
def test_a_label_of_three_values_that_is_in_doubt(options, message):
    with pytest.raises(InputError, match=message):
        read(table(fraud=pick(list("abc"))), **options)


def test_all_doubts_come_in_one_message():
    rows = table(
        day=pick(["01/02/2024", "03/04/2024"]), fee=pick(range(999)), fraud=pick(list("abc"))
    )
    rows.loc[7, "fee"] = "twelve"
    message = cli("run", saved(rows), "--label", "fraud", "--drop", "typo", status=2).stderr
    assert "rows.csv has 4 problems" in message
    for part in ("--negative", "no column 'typo'", "--dates day-first", "'twelve'"):
        assert part in message


def test_a_totals_line_is_named():
    total = pd.DataFrame({"amount": ["Total"], "fraud": [90]})
    with pytest.raises(InputError, match=r"^rows.csv.*line 302.*totals line. Remove that line.$"):
        read(pd.concat([table().astype({"fraud": int}), total]))


def test_a_note_on_spellings_shows_no_long_cell():
    long = "the same long complaint, " * 5
    notes = read(table(x=pick([long + "A", long + "a"]), y=pick(["Web", "web"]))).notes
    assert "'Web'" in "".join(notes) and "complaint" not in "".join(notes)


@pytest.fixture
def payments():
    return table(
        at=MOMENTS.astype("str"), user_id=pick([f"U{n}" for n in range(70)]), fee=pick(range(99))
    )


@pytest.mark.parametrize(
    ("column", "cell"), [("fee", "twelve"), ("fee", "x" * 100_001), ("at", "soon")], ids=range(3)
)
def test_a_bad_cell_costs_only_its_row(payments, column, cell):
    harness.fit(saved(payments[:280]), time="at", out="model", **TREES)
    new = payments[280:].reset_index(drop=True)
    clean = harness.predict("model", saved(new, "clean.csv"))
    new.loc[19, column] = cell
    done = cli("predict", "model", saved(new, "new.csv"), "--budget", "100%")
    assert f"column '{column}', row 19 (line 21)" in done.stderr
    assert done.stdout.splitlines()[-1] == "19,,,"
    assert done.stdout.splitlines()[1].endswith(",1")
    predictions = harness.predict("model", new)
    assert predictions["score"][:19].tolist() == clean["score"][:19].tolist()
    assert predictions.loc[19, ["score", "probability", "decision"]].isna().all()
    with pytest.raises(InputError, match=f"column '{column}'"):
        harness.predict("model", new[19:], allow_gap=True)


@pytest.mark.parametrize("block_bytes", [512, 1 << 20])
def test_a_malformed_line_costs_only_its_row(block_bytes, monkeypatch, capsys):
    monkeypatch.setattr("harness.data.delimited._BLOCK_BYTES", block_bytes)
    rows = table(kind=pick(["web", "shop"]), fee=pick(range(999)))
    model = harness.fit(saved(rows), label="fraud", method="logistic")
    expected = model.predict("rows.csv")["score"]
    header, *lines = Path("rows.csv").read_text().splitlines()
    bad = [0, 150, 151, 299]
    for row in bad:
        lines[row] = "Total" if row == 299 else f"1,{lines[row]}"
    Path("new.csv").write_text("\n".join([header, *lines[:99], "", ",,,", *lines[99:]]))
    pd.testing.assert_series_equal(
        model.predict("new.csv")["score"], expected.mask(expected.index.isin(bad)), atol=1e-5
    )
    assert "line 154 has 5 values" in capsys.readouterr().err


def test_full_width_numbers_and_dates_are_read_and_sentences_keep_their_punctuation():
    def wide(text):
        return "".join(chr(ord(character) + 0xFEE0) for character in text)

    sentence = "\u597d\uff0c\u5bf9"
    columns = {
        "x": pick([wide("-1,234.5"), wide("64.25")]),
        "day": pick([wide("2024/01/31"), wide("2024/02/20")]),
        "memo": pick([sentence, "no"]),
    }
    features = read(table(**columns)).features
    assert set(features["x"]) == {-1234.5, 64.25}
    assert set(features["day"]) == {pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 20)}
    assert sentence in set(features["memo"])


def test_look_alike_characters_are_the_same_category():
    features = read(table(x=pick(["New York", "New\xa0York", "\uff2eew York", "\u33a1"]))).features
    assert features["x"].cat.categories.tolist() == ["New York", "\u33a1"]


def test_a_corrected_row_counts_once_in_its_history(payments):
    payments["fraud"] = payments.groupby("user_id").cumcount() % 2
    payments.loc[297:, "user_id"] = "U1"
    harness.fit(payments[:297], time="at", label="fraud", method="logistic", out="model")
    expected = harness.predict("model", payments[297:])["score"]
    model = harness.load_model("model")
    model.predict(payments[297:299].assign(fee=[payments["fee"][297], "x"]))
    assert model.predict(payments[298:])["score"].tolist() == pytest.approx(expected[1:].tolist())


def test_predict_names_all_missing_columns_at_once(payments):
    model = harness.fit(payments, **TREES)
    Path("new.csv").write_text("at,user_id\n2024-01-01,U1\n")
    with pytest.raises(InputError, match=r"(?s)2 problems.*'amount'.*'fee'"):
        model.predict("new.csv")
