"""Rule 10 (splits and intervals allow for dependent rows), and other kinds of leakage."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import cli, experiment

import harness
from benchmarks.cases import load_dataset
from harness.config.studies import BanditSettings
from harness.data.task import Rewards
from harness.evaluation.catalogue import COSTS, METRICS, MetricCalculator, MetricSettings
from harness.evaluation.paired import difference
from harness.evaluation.sample import ByClass, Sample
from harness.studies.bandit.experiment import run_bandit

TREE = {"label": "fraud", "method": "lightgbm", "shots": "all", "seeds": 1, "metric": "roc_auc"}


def noise(random, rows):
    columns = pd.DataFrame(random.normal(size=(rows, 3)).round(3)).add_prefix("x")
    return columns.assign(amount=random.lognormal(4, 1, rows).round(2))


def copied_rows(seed):
    random = np.random.default_rng(seed)
    rows = noise(random, 200).assign(fraud=random.random(200) < 0.15)
    return pd.concat([rows, rows]).sample(frac=1, random_state=seed).assign(claim_id=range(400))


def copied_frauds(seed):
    random = np.random.default_rng(seed)
    rows = noise(random, 200)[["amount"]].assign(fraud=random.random(200) < 0.15)
    rows = rows.assign(kind=random.choice(["a", "b"], 200))
    rows = rows.loc[rows.index.repeat(1 + 4 * rows["fraud"])].sample(frac=1, random_state=seed)
    return rows.assign(number=range(len(rows)))


def label_for_each_account(seed, name="customer_id"):
    random = np.random.default_rng(seed)
    owners = random.integers(120, size=600)
    return noise(random, 600).assign(
        **{name: [f"C{owner:04}" for owner in owners]},
        income=random.lognormal(10, 0.5, 120).round(-1)[owners],
        fraud=(random.random(120) < 0.15)[owners],
    )


def sides_of(dataset, rows, keys):
    """Return the most parts of the split that rows with equal values in `keys` are spread over."""
    side = np.empty(len(rows), int)
    for number, part in enumerate(vars(dataset.split).values()):
        side[part.rows()] = number
    return rows.assign(side=side).groupby(keys)["side"].nunique().max()


@pytest.mark.parametrize("table", [copied_rows, copied_frauds, label_for_each_account])
def test_random_labels_are_at_chance_and_no_method_is_behind(table):
    options = TREE | {"method": ["lightgbm", "logistic"], "jobs": 1}
    tables = [harness.run(table(seed), out=str(seed), **options) for seed in range(20)]
    results = pd.concat(tables)
    assert results["value"].mean() == pytest.approx(0.5, abs=0.04)
    assert ((results["low"] > 0.5) | (results["high"] < 0.5)).mean() <= 0.1
    assert np.mean([(each["verdict"] == "behind").any() for each in tables]) <= 0.1


@pytest.mark.parametrize("split", [None, "group"])
def test_copies_stay_on_one_side_whatever_their_number_or_account(split):
    rows = copied_rows(0).assign(user=np.arange(400) % 380)
    dataset = load_dataset(rows, label="fraud", entity="user", split=split)
    assert sides_of(dataset, rows, ["x0", "x1"]) == 1


def test_copies_that_link_all_accounts_leave_a_group_split_to_the_accounts():
    rows = copied_rows(0).assign(user=np.arange(400) % 90)
    dataset = load_dataset(rows, label="fraud", entity="user", split="group")
    assert sides_of(dataset, rows, "user") == 1
    assert "Duplicate rows link most accounts" in "".join(dataset.describe())


@pytest.mark.parametrize("chance", [0.5, 1])
@pytest.mark.parametrize("shops", [8, 80])
def test_rows_that_are_equal_by_chance_are_no_copies(shops, chance):
    random = np.random.default_rng(0)
    shop = random.integers(shops, size=3000)
    fraud = (shop % 4 == 0) & (random.random(3000) < chance)
    rows = pd.DataFrame({"shop": [f"shop {n}" for n in shop], "fraud": fraud})
    best = 1 - (1 - chance) / 4 / (1 - chance / 4) / 2
    assert harness.run(rows, **TREE)["value"][0] == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize(
    ("name", "options"),
    [("customer_id", {}), ("Customer", {}), ("customer_id", {"drop": "customer_id"})],
)
def test_accounts_that_share_their_label_stay_on_one_side(name, options):
    rows = label_for_each_account(0, name)
    dataset = load_dataset(rows, label="fraud", **options)
    assert sides_of(dataset, rows, name) == 1
    assert "use --split stratified" in "".join(dataset.describe())
    known = harness.run(rows, split="stratified", **TREE | options)
    assert known["low"][0] > 0.6 and "stratified split" in known["note"][0]


def test_a_count_that_is_named_after_accounts_makes_no_groups():
    claims = np.arange(600) % 15
    rows = noise(np.random.default_rng(0), 600).assign(claims_by_customer=claims, fraud=claims > 11)
    rows["user"] = [{"level": n % 3} for n in range(600)]
    assert load_dataset(rows, label="fraud").record.split == "stratified"


def test_the_account_that_shares_the_label_makes_the_groups_and_a_task_file_keeps_it():
    rows = label_for_each_account(0)
    rows.insert(0, "shop_id", np.random.default_rng(1).integers(1000, 1080, len(rows)))
    rows.to_csv("paid.csv", index=False)
    dataset = load_dataset("paid.csv", label="fraud")
    assert dataset.task.accounts[0] == "shop_id" and sides_of(dataset, rows, "customer_id") == 1
    cli("task", "new", "paid.csv", "--label", "fraud")
    assert load_dataset("paid").record.key == dataset.record.key
    shuffled = rows.assign(fraud=np.random.default_rng(0).permutation(rows["fraud"]))
    assert load_dataset(shuffled, label="fraud").record.split == "stratified"


def test_by_time_an_accounts_rows_count_once_in_an_interval():
    random = np.random.default_rng(0)
    owners = random.integers(100, size=4000)
    fraud = (np.arange(100) < 30)[owners]
    risk = random.normal(size=100)[owners] + fraud + random.normal(0, 0.01, 4000)
    rows = noise(random, 4000).assign(fraud=fraud, risk=risk, at=np.arange(4000) / 7)
    options = TREE | {"method": "column:risk", "time": "at"}
    tables = [harness.run(data, **options) for data in (rows, rows.assign(user_id=owners))]
    widths = [table["high"][0] - table["low"][0] for table in tables]
    assert widths[1] / widths[0] == pytest.approx((800 / 100) ** 0.5, rel=0.25)


def test_every_interval_and_difference_covers_with_clustered_rows():
    random = np.random.default_rng(0)

    def draw(*accounts):
        groups = [np.arange(count).repeat(random.integers(1, 12, count)) for count in accounts]

        def clustered(deviation):
            return [
                deviation
                * (0.9 * random.normal(size=g[-1] + 1)[g] + 0.44 * random.normal(size=len(g)))
                for g in groups
            ]

        first = ByClass(*(part[None] + 2 * label for label, part in enumerate(clustered(1))))
        second = ByClass(*map(np.add, first, clustered(0.7), strict=True))
        settings = MetricSettings(
            Rewards(), 0.08, 30, ByClass(*(np.exp(5 + part) for part in clustered(0.5)))
        )
        return [
            MetricCalculator(
                Sample(
                    scores,
                    ByClass(scores.legitimate > 1, scores.fraud > 1),
                    0.1,
                    False,
                    ByClass(*(special.expit(2 * part - 2 + special.logit(0.1)) for part in scores)),
                    ByClass(*groups),
                ),
                settings,
            )
            for scores in (first, second)
        ]

    population = draw(150_000, 20_000)
    samples = [draw(300, 40) for _ in range(400)]
    assert population[0]("roc_auc").value == pytest.approx(stats.norm.cdf(2**0.5), abs=0.005)
    for metric in (name for name in METRICS if name not in COSTS):
        truths = [measure(metric).value for measure in population]
        estimates = [[measure(metric) for measure in both] for both in samples]
        covered = [second.low <= truths[1] <= second.high for _, second in estimates]
        assert np.mean(covered) >= 0.9, metric
        if metric != "calibration_error":
            lows, highs = np.array([difference(*both).interval() for both in estimates]).T
            truth = truths[0] - truths[1]
            assert np.mean((lows <= truth) & (truth <= highs)) >= 0.9, metric


@pytest.mark.parametrize("name", ["Unnamed: 0", "line", "ref"])
def test_a_row_number_with_gaps_is_left_out(name):
    random = np.random.default_rng(0)
    rows = noise(random, 300).assign(fraud=np.arange(300) > 220)
    rows[name] = np.sort(random.choice(3000, 300, replace=False))
    assert name not in load_dataset(rows, label="fraud").table.features
    assert (
        name not in load_dataset(rows.sample(frac=1, random_state=0), label="fraud").table.features
    )


def test_a_rising_number_that_stays_a_feature_is_named_as_a_leak():
    random = np.random.default_rng(0)
    rows = noise(random, 400).assign(fraud=random.random(400) < np.linspace(0, 1, 400) ** 4)
    rows["stamp"] = np.sort(random.choice(10**9, 400, replace=False))
    (leak,) = load_dataset(rows, label="fraud").record.leaks
    assert "follows the order of the rows" in leak and "--drop stamp)" in leak
    assert not load_dataset(rows.assign(fraud=np.arange(400) % 5 == 0), label="fraud").record.leaks


@pytest.mark.parametrize(("empty", "share"), [(None, 1), (None, 0.4), (0, 0.6)])
def test_a_column_that_only_frauds_have_filled_is_named(empty, share):
    random = np.random.default_rng(0)
    rows = noise(random, 600).assign(fraud=np.arange(600) % 5 == 0, fee=0.0)
    values = random.normal(size=600) if empty == 0 else [f"case {n} closed" for n in range(600)]
    rows["late"] = pd.Series(values).where(rows["fraud"] & (random.random(600) < share), empty)
    (leak,) = load_dataset(rows, label="fraud").record.leaks
    assert leak.endswith("(remove with --drop late)")


def test_a_column_of_zeros_is_not_blamed_for_equalling_a_leak():
    rows = noise(np.random.default_rng(0), 600).assign(fraud=np.arange(600) % 5 == 0)
    rows = rows.assign(refund=rows["amount"] * rows["fraud"] / 2, fee=1.0 * (rows.index % 50 == 1))
    (leak,) = load_dataset(rows, label="fraud").record.leaks
    assert leak.endswith("(remove with --drop refund)")


def test_a_last_period_without_fraud_is_named_in_the_run_and_the_table(capsys):
    rows = noise(np.random.default_rng(0), 600).assign(at=np.arange(600) / 7)
    rows["fraud"] = (rows.index % 4 == 0) & (rows.index < 400)
    note = harness.run(rows, time="at", **TREE)["note"][0]
    assert "the last 203 rows (34%) hold no fraud" in note
    assert "The last 203 rows" in capsys.readouterr().err
    assert not load_dataset(
        rows.assign(fraud=rows.index % 4 == 0), label="fraud", time="at"
    ).record.notes


def test_a_graphs_warning_follows_the_base_rate_of_a_stored_cell(frame):
    options = {"data": frame, "method": "logistic:neighbours", "shots": 16, "seeds": 1}
    for base_rate in (None, 0.01, None):
        note = harness.run("simulated", base_rate=base_rate, **options)["note"][0]
        assert ("its graph lacks rows" in note) == bool(base_rate)
    assert len(list(Path("runs/simulated/cells").iterdir())) == 1


def test_a_graph_without_times_is_refused_on_a_file_that_is_sorted_by_label():
    random = np.random.default_rng(0)
    rows = noise(random, 3000).assign(user_id=random.integers(600, size=3000))
    rows["fraud"] = rows.index > 2400
    options = TREE | {"method": ["lightgbm", "lightgbm:raw+neighbours"]}
    table = harness.run(rows, **options)
    assert table["status"].tolist() == ["ok", "not applicable"] and "shuffle" in table["note"][1]
    with pytest.raises(harness.InputError, match="order of the rows"):
        harness.fit(rows, label="fraud", method="lightgbm:raw+neighbours")
    assert harness.run(rows.sample(frac=1, random_state=0), **options)["value"].max() < 0.58


def test_random_labels_make_no_segment_worth_investigating():
    def any_segment(seed):
        rows = label_for_each_account(seed)
        rows["band"] = pd.qcut(rows["income"], 5).astype(str)
        request = experiment(rows, label="fraud")
        settings = BanditSettings(rounds=100, runs=2, category="band", policy="ucb1", scale=1)
        return run_bandit(request, settings).arms["investigate"].any()

    assert np.mean([any_segment(seed) for seed in range(30)]) <= 0.1
