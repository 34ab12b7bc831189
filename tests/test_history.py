"""A saved model in use: its account history, its checks on new data, and damage to its files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli

import harness
from harness import InputError

STORED = Path(__file__).parent / "stored" / "model-1"
OPTIONS = {"label": "fraud", "time": "at", "method": "lightgbm"}


@pytest.fixture
def weeks():
    """Weeks 1 to 8, week 9 and week 10 of payments. Fraud is likely soon after another payment."""
    random = np.random.default_rng(0)
    minutes = np.sort(random.integers(70 * 24 * 60, size=5000))
    rows = pd.DataFrame(
        {
            "payment_id": [f"P{n:x}" for n in random.permutation(5000)],
            "account_id": [f"A{n}" for n in random.integers(150, size=5000)],
            "at": pd.Timestamp(2024, 3, 6) + pd.to_timedelta(minutes, "min"),
            "amount": random.lognormal(3, 1, 5000).round(2),
            "balance": minutes / 100 + random.normal(size=5000),
        }
    )
    soon = rows.groupby("account_id")["at"].diff() < pd.Timedelta(hours=6)
    rows["fraud"] = random.random(5000) < np.where(soon, 0.6, 0.02)
    week = minutes // (7 * 24 * 60)
    return rows[week < 8], rows[week == 8], rows[week == 9]


@pytest.mark.parametrize("method", ["logistic", "xgboost:raw+neighbours"])
def test_one_call_per_row_equals_one_batch_and_a_repeated_call_counts_once(method, weeks):
    old, new, _ = weeks
    new = new[:40].assign(account_id=["A1", "A2", "A3", "new"] * 10)
    duplicate = new[10:11].assign(payment_id="the same payment twice").set_axis([-1])
    new = pd.concat([new[:11], duplicate, new[11:]])
    harness.fit(old, out="model", **OPTIONS | {"method": method})
    saved = {path: path.read_bytes() for path in Path("model").rglob("*.*")}
    batch = harness.predict("model", new)["score"]
    model = harness.load_model("model")
    for _ in range(2):
        single = pd.concat(model.predict(new.iloc[[row]]) for row in range(len(new)))
        pd.testing.assert_series_equal(single["score"], batch, atol=1e-5)
    pd.testing.assert_series_equal(model.predict(new)["score"], batch, atol=1e-5)
    assert saved == {path: path.read_bytes() for path in Path("model").rglob("*.*")}


def test_a_call_that_fails_or_is_not_to_be_remembered_leaves_no_trace(weeks):
    old, new, _ = weeks
    model = harness.fit(old, **OPTIONS | {"method": "logistic"})
    before = model.predict(new[20:40], remember=False)
    with pytest.raises(InputError, match="--keep"):
        model.predict(new[:20].assign(account_id=new["account_id"].iloc[20]), keep="absent")
    pd.testing.assert_frame_equal(model.predict(new[20:40]), before)


def test_a_gap_is_refused_with_its_length_and_the_remedies(weeks, capsys):
    old, first, second = weeks
    harness.fit(old, out="model", **OPTIONS)
    first.to_csv("first.csv", index=False)
    pd.concat([second, first[:1]]).to_csv("second.csv", index=False)  # One row arrived late.
    refused = cli("predict", "model", "second.csv", status=2)
    assert "a gap of 7.0 days" in refused.stderr and not refused.stdout
    assert "--earlier" in refused.stderr and "--allow-gap" in refused.stderr
    assert cli("predict", "model", "second.csv", "--allow-gap").stdout
    with pytest.raises(InputError, match="a gap of"):
        harness.predict("model", second[200:], earlier=second[:200])

    capsys.readouterr()
    whole = harness.predict("model", second, earlier=["first.csv"])
    model = harness.load_model("model")
    model.predict(first)
    pd.testing.assert_frame_equal(model.predict(second), whole)
    # Counts and balances have grown with time, which must not be reported as drift.
    assert "of the rows have" not in capsys.readouterr().err


def test_a_weekly_pause_is_not_a_gap(weeks):
    old, new, _ = (rows[rows["at"].dt.day_of_week.isin([2, 3, 4, 5])] for rows in weeks)
    assert new["at"].min() - old["at"].max() > pd.Timedelta(days=3)
    assert len(harness.fit(old, **OPTIONS).predict(new)) == len(new)


def test_drift_is_reported_only_with_enough_rows(weeks, capsys):
    old, new, _ = weeks
    model = harness.fit(old, **OPTIONS)
    for count, is_reported in ((1, False), (5, False), (100, True)):
        model.predict(new[:count].assign(amount=1e6), remember=False)
        assert ("In 'amount', 100% of the rows" in capsys.readouterr().err) == is_reported


@pytest.mark.parametrize("count", [1, 400])
def test_ambiguous_dates_are_refused_if_the_other_order_fits_better(count, weeks):
    def with_date_format(rows, pattern):
        return rows.assign(at=rows["at"].dt.strftime(f"{pattern}/%Y %H:%M"))

    old, new, _ = weeks  # The new week is 1 to 7 May.
    model = harness.fit(with_date_format(old, "%m/%d"), **OPTIONS)
    expected = model.predict(with_date_format(new[:count], "%m/%d"), remember=False)
    with pytest.raises(
        InputError, match=r"is an ambiguous date.*was month-first.*--dates day-first"
    ):
        model.predict(with_date_format(new[:count], "%d/%m"))
    day_first = model.predict(with_date_format(new[:count], "%d/%m"), dates="day-first")
    pd.testing.assert_frame_equal(day_first, expected)


@pytest.mark.parametrize("budget", [None, "10%"])
def test_predict_keeps_a_dataframes_index(budget, frame):
    model = harness.fit(frame, label="isFraud", method="logistic")
    expected = model.predict(frame, budget=budget)
    shuffled = frame.sample(frac=1, random_state=0)
    shuffled["p"] = model.predict(shuffled, budget=budget)["probability"]
    np.testing.assert_allclose(shuffled["p"].sort_index(), expected["probability"], rtol=1e-4)
    repeated = frame.set_index(["type", "step"], drop=False)
    predictions = model.predict(repeated, keep="nameOrig", budget=budget)
    assert predictions.index.equals(repeated.index)
    assert predictions["row"].tolist() == list(range(2000))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-2000])


def remove_a_key(path):
    path.write_bytes(path.read_bytes().replace(b"\nleaf_value=", b"\n", 1))


@pytest.fixture(params=["new", "format 1"])
def tree_model(request, weeks):
    """The folder of a LightGBM model, and a file of rows for it to score."""
    if request.param == "format 1":
        return shutil.copytree(STORED / "lightgbm", Path("model")), STORED / "rows.csv"
    harness.fit(weeks[0], out="model", **OPTIONS)
    weeks[1].to_csv("new.csv", index=False)
    return Path("model"), Path("new.csv")


@pytest.mark.parametrize("damage", [truncate, remove_a_key, Path.unlink])
def test_a_damaged_model_is_named_before_a_library_reads_it(damage, tree_model):
    folder, rows = tree_model
    damage(folder / "step-0" / "0.txt")
    assert "step-0 is damaged" in cli("predict", folder, rows, status=2).stderr


def test_a_model_with_windows_line_ends_gives_its_scores(tree_model):
    folder, rows = tree_model
    before = harness.predict(folder, rows)
    for path in (*folder.rglob("*.txt"), *folder.rglob("*.json")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(harness.predict(folder, rows), before)


@pytest.mark.parametrize("part", ["past", "step-1"])
def test_a_missing_part_of_a_model_is_named(part):
    shutil.copytree(STORED / "logistic", "model")
    shutil.rmtree(Path("model", part))
    with pytest.raises(InputError, match=f"{part} is damaged"):
        harness.load_model("model")


@pytest.mark.parametrize("method", ["xgboost", "knn", "logistic:raw+neighbours+chi2"])
def test_a_model_keeps_no_personal_value_and_still_learns_from_names(method, weeks):
    rows = weeks[0]
    person = np.arange(len(rows)) % 12
    rows = rows.assign(
        holder=[f"Zyx {n}" for n in person],
        contact=[f"zyx{n}@example.org" for n in person % 5],
        born=7_654_321.5 + person,
        fraud=person < 3,
    )
    options = OPTIONS | {"method": method, "personal": ["holder", "born"]}
    harness.fit(rows, out="model", **options)
    for path in Path("model").rglob("*.*"):
        text = pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_bytes()
        assert not any(word in str(text).lower() for word in ("zyx", "7654321", "7.654")), path
    assert json.loads(Path("model/model.json").read_text())["concealed"] == [
        "holder",
        "born",
        "contact",
    ]
    probability = harness.predict("model", rows[:600])["probability"]
    assert probability[rows["fraud"]].mean() > 0.7
    assert probability[~rows["fraud"]].mean() < 0.1


@pytest.mark.parametrize("name", ["model-2", "model-3"])
def test_a_model_of_a_later_format_opens(name):
    """The files in tests/stored are never regenerated, since later versions must read them."""
    folder = STORED.with_name(name)
    predictions = harness.predict(folder / "logistic", folder / "rows.csv")
    pd.testing.assert_frame_equal(predictions, pd.read_csv(folder / "logistic.csv"), atol=1e-3)
