"""Built-in tasks, task files, downloads and the simulator."""

import json
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from support import cli, real_data, scores

import harness
from benchmarks.cases import load_dataset
from harness import InputError
from harness.data.task import load_task


def test_paysim_features(frame):
    features = load_dataset("paysim", data=frame).table.features
    assert not {"step", "nameOrig", "nameDest", "isFraud", "isFlaggedFraud"} & set(features)
    expected = np.where(
        frame["nameDest"].str[0] == "M", "customer to merchant", "customer to customer"
    )
    assert features["parties"].tolist() == expected.tolist()
    assert set(load_dataset("paysim-no-balances", data=frame).table.features) == {
        "parties",
        "type",
        "amount",
    }


@pytest.mark.parametrize(("task", "columns"), [("paysim", 7), ("creditcard", 30), ("sparkov", 7)])
def test_built_in_tasks_read_their_real_files(task, columns):
    dataset = load_dataset(task, data=real_data(f"{task}_all_frauds.csv"))
    assert dataset.table.features.shape[1] == columns
    assert dataset.record.class_weights == (1, 1)
    if task == "sparkov":
        assert dataset.table.features.loc[0, ["hour", "age"]].tolist() == [19, 28]


def test_ieee_cis_joins_two_files(tiny):
    random = np.random.default_rng(0)
    for name, count in (("transaction", 400), ("identity", 100)):
        header = pd.read_csv(real_data(f"ieee_{name}_header.csv")).columns
        part = pd.DataFrame(random.random((count, len(header))), columns=header)
        texts = part.filter(
            regex=r"^(ProductCD|card[46]|._emaildomain|M\d|id_(12|15|3[01])|Device)"
        )
        part[texts.columns] = np.where(texts < 0.4, None, np.where(texts < 0.7, "T", "F"))
        part["TransactionID"] = np.arange(count) * 400 // count
        if name == "transaction":
            part = part.assign(
                isFraud=np.arange(400) % 4 // 3, TransactionDT=86400 + np.arange(400)
            )
        part.to_csv(f"train_{name}.csv", index=False)
    features = load_dataset("ieee-cis", data=".").table.features
    assert features["id_01"].notna().tolist() == [row % 4 == 0 for row in range(400)]
    assert not {"TransactionID", "TransactionDT"} & set(features)
    options = {"method": ["llm", "lightgbm"], "template": "list", "shots": 4, "columns": 5}
    assert len(scores("ieee-cis", data=".", model=tiny, test_rows=4, **options)) == 8
    graphs = ["gcn", "gcn-dqn", "xgboost:raw+neighbours"]
    settings = {"gcn.epochs": 1, "gcn-dqn.epochs": 1, "gcn-dqn.steps": 200, "raw.preset": "paper"}
    row_scores = scores(
        "ieee-cis", data=".", method=graphs, shots="all", set=settings, out="graphs"
    )
    assert (row_scores.groupby("method")["score"].nunique()[["gcn", "gcn-dqn"]] == 80).all()
    with pytest.raises(InputError, match="folder that holds train_transaction"):
        load_dataset("ieee-cis", data="train_transaction.csv")


def save_csv(frame, name="saved.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lable: x", "unknown key 'lable'. Did you mean 'label'"),
        ("label: x\ncolumns: {a: {formt: money}}", "'columns.a.formt'. Did you mean 'format'"),
        ("label: x\nlabel: y", "line 2: 'label' appears twice"),
        ("label: x\nbase_rate: 2", "base_rate"),
        ("label: x\nsplit: time", "needs a time column"),
        ("label: x\ncolumns: {a: {derive: {kind: hour, of: [x]}}}", "cannot also be a feature"),
        ("label: [", "line 1"),
        ("extends: own.yaml", "extends itself"),
    ],
)
def test_task_file_errors(text, message):
    Path("own.yaml").write_text(text)
    with pytest.raises(InputError, match=f"own.yaml.*{message}"):
        load_task("own.yaml")


def test_a_task_file_reads_yes_and_no_as_strings_and_finds_its_data(frame):
    Path("folder").mkdir()
    save_csv(frame, "folder/rows.csv")
    Path("folder/own.yaml").write_text(
        "extends: paysim\nsource: {path: rows.csv}\nlabel_words: [no, yes]"
    )
    dataset = load_dataset("folder/own.yaml")
    assert (dataset.task.name, dataset.task.label_words) == ("own", ("no", "yes"))
    assert len(dataset.table.features) == len(frame)


@pytest.mark.parametrize("status", [200, 403])
def test_kaggle(status, frame, serve, monkeypatch, tmp_path):
    from kagglesdk import kaggle_env

    class Kaggle(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert status != 200 or request["datasetSlug"] == "paysim1"
            download = "fileName" in request
            body = frame.to_csv(index=False) if download else '{"currentVersionNumber": 2}'
            self.send_response(status)
            self.send_header("Content-Type", "text/csv" if download else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    monkeypatch.setitem(kaggle_env._env_to_endpoint, kaggle_env.KaggleEnv.PROD, serve(Kaggle))
    monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path))
    if status == 200:
        assert load_dataset("paysim").record == load_dataset("paysim", data=frame).record
    else:
        with pytest.raises(InputError, match=r"kaggle.com/datasets/ealaxi/paysim1.*--data"):
            load_dataset("paysim")
        with pytest.raises(InputError, match=r"ieee-fraud-detection/data \(join the competition"):
            load_dataset("ieee-cis")


def test_hub_data_sets_load_through_datasets(frame, serve, tmp_path):
    class EmptyHub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

        do_HEAD = do_GET

    Path("local-set").mkdir()
    frame.to_parquet("local-set/train.parquet")
    env = {"HF_ENDPOINT": serve(EmptyHub), "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    Path("own.yaml").write_text("extends: paysim\nsource: {hub: local-set}")
    assert len(pd.read_json(cli_json("own.yaml", env)).query("metric == 'roc_auc'")) == 1
    absent = ["hf://datasets/absent/set", "--label", "x", "-m", "xgboost"]
    assert "huggingface.co/datasets/absent/set" in cli("run", *absent, status=2, env=env).stderr


def cli_json(task, env):
    done = cli(
        "run", task, "-m", "lightgbm", "-k", "4", "--seeds", "1", "--format", "json", env=env
    )
    Path("table.json").write_text(done.stdout)
    return "table.json"


def test_the_simulator_is_seeded_and_of_any_size():
    pd.testing.assert_frame_equal(harness.simulate(1234, seed=3), harness.simulate(1234, seed=3))
    assert not harness.simulate(1234, seed=3).equals(harness.simulate(1234, seed=4))
    assert [len(harness.simulate(rows)) for rows in (100, 101, 7777)] == [100, 101, 7777]


def test_simulated_rows_have_recurring_accounts_a_daily_cycle_and_no_leak():
    frame = harness.simulate(50_000)
    fraud = frame["isFraud"]
    by_hour = (frame["step"] % 24).value_counts()
    assert fraud.sum() == 500 and frame["step"].is_monotonic_increasing
    assert (frame.select_dtypes("number") >= 0).all().all()
    assert frame["nameOrig"].duplicated().mean() > 0.8
    assert by_hour[14] > 5 * by_hour[3]
    assert set(frame["type"][fraud == 1]) == {"TRANSFER", "CASH_OUT", "PAYMENT"}
    emptied = frame["amount"] == frame["oldbalanceOrg"]
    assert fraud[emptied].mean() < 0.5 and emptied[fraud == 1].mean() < 0.5
    for _, column in frame.select_dtypes("number").drop(columns="isFraud").items():
        rule = DecisionTreeClassifier(max_depth=2, class_weight="balanced").fit(
            column.to_frame(), fraud
        )
        assert roc_auc_score(fraud, rule.predict_proba(column.to_frame())[:, 1]) < 0.85
