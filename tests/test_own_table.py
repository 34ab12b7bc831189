"""A table without a task file: column roles, history features, leaks, folds and score columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support import cli, real_data, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError


@pytest.fixture
def payments():
    random = np.random.default_rng(0)
    count = 600
    return pd.DataFrame(
        {
            "": range(count),
            "receipt": [f"R{n:x}" for n in random.permutation(count)],
            "user_id": random.integers(1000, 1150, count),
            "wallet": [f"w{n}" for n in random.integers(200, size=count)],
            "branchId": random.integers(5, size=count),
            "at": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(200, size=count), "h"),
            "paid.amount": random.lognormal(3, 1, count).round(2),
            "number_of_items": random.integers(200, size=count),
            "memo": [f"order {n} of the day" for n in range(count)],
            "fraud": random.random(count) < 0.2,
        }
    )


def test_the_run_lists_the_inferred_role_of_each_column(payments):
    assert load_dataset(payments, label="fraud").describe()[:-1] == [
        "Categorical features: branchId.",
        "Date and time features: at.",
        "Numeric features: paid.amount, number_of_items.",
        "Text features: memo.",
        "Transaction amount column: paid.amount.",
        "Derived features: at_hour, at_weekday.",
        "Entity IDs (used through their fraud rate; add --time for features from their history):"
        " user_id, wallet.",
        "Left out as row numbers or unique identifiers: Unnamed: 0, receipt.",
    ]


def test_text_with_a_numeric_filler_is_text(frame):
    filled = frame.assign(token=frame["type"].where(frame.index % 9 == 0, "0"))
    assert load_dataset(filled, label="isFraud").table.features["token"].dtype == "category"


@pytest.mark.parametrize("seed", range(3))
def test_history_features_equal_a_brute_force_computation(seed, payments, monkeypatch):
    monkeypatch.setattr("harness.data.entities._ROWS_PER_CHUNK", 1000 // 10**seed)
    rows = payments.sample(frac=1, random_state=seed, ignore_index=True)
    rows.loc[::9, "wallet"] = None
    rows.loc[::7, "paid.amount"] = None
    actual = load_dataset(rows, label="fraud", time="at").table.features.filter(like="wallet_")
    expected = []
    for _, row in rows.iterrows():
        past = rows[(rows["wallet"] == row["wallet"]) & (rows["at"] < row["at"])]
        hours = (row["at"] - past["at"].max()) / pd.Timedelta(hours=1) if len(past) else np.nan
        count = np.nan if pd.isna(row["wallet"]) else len(past)
        windows = [past[past["at"] >= row["at"] - pd.Timedelta(hours=h)] for h in (1, 24)]
        counts = [len(window) + 0 * count for window in windows]
        sums = [window["paid.amount"].sum() + 0 * count for window in windows]
        mean = past["paid.amount"].mean()
        expected.append([count, hours, *counts, *sums, mean, row["paid.amount"] / mean])
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
    assert (
        "wallet_earlier_count"
        not in load_dataset(rows, label="fraud", time="at", history=False).table.features
    )


def test_a_dropped_amount_feeds_no_feature(payments):
    options = {"label": "fraud", "time": "at", "amount": "paid.amount", "drop": "paid.amount"}
    assert not load_dataset(payments, **options).table.features.filter(like="amount").size


def test_prompts_have_plain_column_names_and_history_features(payments, tiny):
    options = {"label": "fraud", "time": "at", "drop": "wallet_earlier_count", "model": tiny}
    (shown,) = harness.show_prompts("json", payments, shots=0, **options)
    assert '"paid amount"' in shown["prompt"] and '"user id hours since last"' in shown["prompt"]
    assert "wallet earlier count" not in shown["prompt"]


def test_history_features_improve_average_precision_on_chargebacks():
    options = {"label": "has_cbk", "time": "transaction_date", "skip_bad_times": True, "seeds": 1}
    options |= {"method": "lightgbm", "shots": "all", "metric": "average_precision"}
    name = real_data("own-files/cloudwalk_chargebacks.csv")
    without, past = (harness.run(name, history=h, **options)["value"][0] for h in (False, True))
    assert past > without + 0.15


def test_a_task_file_from_a_table_gives_the_same_table_and_prompts(payments, tiny):
    payments.rename(columns={"memo": 'a: "b" #c'}).to_csv("paid.csv", index=False)
    assert (
        cli("task", "new", "paid.csv", "--label", "fraud", "--time", "at").stdout
        == "tasks/paid.yaml\n"
    )
    assert "# Left out as row numbers" in Path("tasks/paid.yaml").read_text()
    ways = [("paid", {}), ("paid.csv", {"label": "fraud", "time": "at"})]
    first, second = (load_dataset(task, **options).record for task, options in ways)
    assert first == second
    first, second = (
        harness.show_prompts("text", task, model=tiny, **options) for task, options in ways
    )
    assert first == second


@pytest.mark.parametrize(
    ("column", "expected_rule"),
    [
        (lambda f: f["fraud"] * 5 + f["paid.amount"] % 1, "a rule on 'x' alone"),
        (lambda f: f["paid.amount"].where(f["fraud"]), "a rule on 'x' alone"),
        (lambda f: f["fraud"].map({True: "refunded", False: "settled"}), "a rule on 'x' alone"),
        (
            lambda f: f["paid.amount"].where(f["fraud"], f["paid.amount"].shift()),
            "paid.amount == x",
        ),
        (lambda f: f["fraud"] + np.log(f["paid.amount"]), None),
    ],
)
def test_a_leak_is_named_in_the_table_with_the_option_that_removes_it(
    column, expected_rule, payments
):
    rows = payments.assign(x=column)
    options = {"label": "fraud", "method": "lightgbm", "shots": 4}
    note = harness.run(rows, seeds=1, folds=1, **options)["note"][0]
    if expected_rule:
        assert f"{expected_rule} marks" in note and "--drop x)" in note
    else:
        assert "leak" not in note
    assert not load_dataset(rows, drop="x", **options).record.leaks


def test_the_leak_check_finds_paysims_shortcut_and_spares_honest_data(frame):
    (note,) = load_dataset("paysim", data=real_data("paysim_uniform.csv")).record.leaks
    assert "amount == oldbalanceOrg" in note and "--drop oldbalanceOrg" in note
    assert not load_dataset("creditcard", data=real_data("creditcard_all_frauds.csv")).record.leaks
    assert not load_dataset(data=frame).record.leaks


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["stratified", "time", "group"])
def test_folds_keep_the_rules_of_a_split(kind, seed):
    random = np.random.default_rng(seed)
    count = random.integers(400, 900)
    folds = int(random.integers(1, 7))
    columns = {"x": (50, 1), "t": (random.integers(40, 400), 1), "user": (200, 1), "fraud": (4, 3)}
    rows = pd.DataFrame({k: random.integers(n, size=count) // by for k, (n, by) in columns.items()})
    rows = pd.concat([rows, rows[:50]], ignore_index=True)
    dataset = load_dataset(rows, label="fraud", time="t", entity="user", split=kind, folds=folds)
    tested = np.concatenate([fold.split.test.rows() for fold in dataset.folds])
    assert sorted(tested) == dataset.test.rows().tolist() and len(dataset.folds) == folds
    if folds > 1:
        assert len(tested) / len(rows) == pytest.approx(2 / 3 if kind == "time" else 1, abs=0.02)
    units = {"stratified": ["x", "t", "user"], "time": ["t"], "group": ["user"]}[kind]
    for fold in dataset.folds:
        parts = [
            rows.iloc[part.rows()].assign(side=side)
            for side, part in enumerate(vars(fold.split).values())
        ]
        assert pd.concat(parts).groupby(units)["side"].nunique().max() == 1
        if kind == "time":
            assert (
                parts[0]["t"].max()
                < parts[1]["t"].min()
                <= parts[1]["t"].max()
                < parts[2]["t"].min()
            )
        else:
            assert sum(map(len, parts)) == len(rows)


def test_folds_are_the_default_for_a_file_with_few_frauds_only(payments, frame):
    assert len(load_dataset(payments, label="fraud").folds) == 5
    assert len(load_dataset(pd.concat([payments] * 5), label="fraud").folds) == 1
    assert len(load_dataset(data=frame).folds) == 1


def test_out_of_fold_scores_know_nothing_of_their_labels_and_resume(payments, tiny, capsys):
    options = {"label": "fraud", "out": "run", "set": {"random-forest.n_estimators": 10}}
    both = {"method": ["random-forest", "llm"], "model": tiny, "template": "values"}
    few = scores(payments, test_rows=6, folds=2, shots=[4, "all"], **options | both)
    assert few.groupby(["method", "shots"], sort=False).size().tolist() == [6] * 4
    row_scores = scores(payments, **options | {"method": "random-forest", "shots": "all"})
    assert row_scores["row"].tolist() == list(range(600))
    assert roc_auc_score(row_scores["label"], row_scores["score"]) < 0.58
    capsys.readouterr()
    scores(payments, **options | {"method": "random-forest", "shots": "all"})
    assert "nothing to run" in capsys.readouterr().err
    assert "stratified split in 5 folds" in harness.load("run")["note"][0]


def test_shown_shots_are_those_of_the_fold_that_scores_the_row(payments, tiny):
    folds = load_dataset(payments, label="fraud").folds
    rows = [int(fold.split.test.fraud[0]) for fold in folds]
    shown = harness.show_prompts("values", payments, label="fraud", model=tiny, rows=rows)
    assert [r["shot_rows"] for r in shown] == [f.split.train.shots(4, 0).tolist() for f in folds]


def test_a_default_shot_count_that_a_wide_table_cannot_fit_is_no_failure(frame, tiny):
    options = {"label": "isFraud", "method": "llm", "model": tiny, "template": "text", "folds": 1}
    options |= {"seeds": 1, "test_rows": 4, "metric": "roc_auc"}
    table = harness.run(frame, **options)
    assert table["status"].tolist() == ["ok", "ok", "not applicable"] and not table.attrs["failed"]
    assert "(2) A prompt needs" in cli("table", "runs/table").stdout
    assert harness.run(frame, shots=64, **options).attrs["failed"] == 1


def test_a_score_column_is_a_method_and_no_feature(payments):
    noise = np.random.default_rng(1).normal(size=600)
    risk = 500 + 100 * (noise + 2 * payments["fraud"])
    rows = payments.assign(risk=risk.mask(noise < -2), alert=np.where(risk > 600, "Y", "N"))
    methods = ["column:risk", "column:alert", "lightgbm"]
    row_scores = scores(rows, label="fraud", method=methods, shots=[0, 32, "all"], out="run")
    risk_scores = row_scores[
        (row_scores["method"] == "column:risk") & (row_scores["shots"] == "all")
    ]
    np.testing.assert_array_equal(risk_scores["score"][noise >= -2], risk[noise >= -2])
    table = harness.load("run").set_index(["metric", "method", "shots"])["value"]
    assert table["roc_auc", "column:alert", 0] == pytest.approx(
        roc_auc_score(rows["fraud"], risk > 600)
    )
    assert table["roc_auc", "lightgbm", "all"] < 0.6
    assert (
        min(
            table[name, "column:risk", k] for name in ("recall", "specificity") for k in (32, "all")
        )
        > 0.55
    )
    with pytest.raises(InputError, match=r"no column 'risc'\. Did you mean 'risk'"):
        scores(rows, label="fraud", method="column:risc")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label: " + "[" * 30 + "]" * 30, "nested over 20 deep"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "over 100,000 values",
        ),
        ("label: x\ndrop: &a [*a]", "over 100,000 values"),
        ("#" * 3_000_000, "over 2,000,000 bytes"),
    ],
    ids=range(4),
)
def test_limits_on_a_task_file(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_dataset("own.yaml")


@pytest.mark.parametrize(
    "expression",
    [
        "{{ 'x' * 10 ** 12 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 'x' | center(10 ** 12) }}",
        "{{ 'x'.ljust(10 ** 12) }}",
    ],
)
def test_limits_on_a_template(expression, tiny):
    Path("own.jinja").write_text(f"Row:\n{expression} {{{{ answer }}}}")
    with pytest.raises(InputError, match=r"own.jinja, line 2: .*(over|too large)"):
        harness.show_prompts("own.jinja", "simulated", model=tiny)


def test_a_models_own_code_runs_only_on_request(tiny, tmp_path):
    import json
    import shutil

    folder = Path(shutil.copytree(tiny, "custom"))
    (folder / "own.py").write_text(
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Config(LlamaConfig):\n    model_type = 'own'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": auto_map})
    )
    command = ["zero-shot", "simulated", "-t", "values", "--model", folder, "--test-rows", 4]
    env = {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    assert "trust_remote_code=true" in cli(*command, status=2, env=env).stderr
    assert not (tmp_path / "ran").exists()
    cli(*command, "--engine", "trust_remote_code=true", env=env)
    assert (tmp_path / "ran").exists()
