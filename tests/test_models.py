import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL, cli, only_used

import harness
from harness import InputError
from harness.data import delimited
from harness.methods.pipeline import Pipeline
from harness.methods.registry import LEARNERS, VIEWS

OWN = {"label": "isFraud", "time": "step", "time_unit": "hours", "drop": "isFlaggedFraud"}
STORED = Path(__file__).parent / "stored" / "model-1"
TUNING = {"epochs": 1}
METHODS = {
    **{name: {} for name in LEARNERS if name != "column"},
    **{
        name: {"steps": 1024} for name in ("dqn", "a2c", "ppo", "linucb", "lints", "epsilon-greedy")
    },
    "llm": {"select": "nearest", "examples": 4, "columns": 4},
    "llm-lora": TUNING,
    "encoder": TUNING,
    "rdqn": {"steps": 1024, "reducts": 2},
    "gcn": {"epochs": 1, "hidden": 8},
    "gcn-dqn": {"epochs": 1, "hidden": 8, "steps": 200},
    "column:isFlaggedFraud": {},
    f"logistic:{'+'.join(VIEWS)}": {},
}


@pytest.fixture
def rows():
    return harness.simulate(900, fraud_rate=0.15)


def test_every_method_scores_in_a_new_process_as_it_did_before_saving(
    rows, tiny, tiny_bert, monkeypatch
):
    rows = rows[:400].assign(memo=["call 0171 2345678", "none", None, "a@b.org"] * 100)
    rows.drop(columns="isFraud").iloc[:, ::-1].to_csv("new.csv", index=False)
    Path("levels.jinja").write_text("{{ row | map('level') | join(' ') }}: {{ answer }}\n")
    before = []
    save = Pipeline.save

    def score_and_save(pipeline, training):
        before.append(pipeline.predict(training.rows[-64:])["score"])
        return save(pipeline, training)

    monkeypatch.setattr(Pipeline, "save", score_and_save)
    for at, (method, settings) in enumerate(METHODS.items()):
        options = OWN | {"method": method, "model": tiny, "encoder": tiny_bert, "dtype": "float32"}
        if "llm" not in method and "encoder" not in method:
            del options["dtype"]
        options["set"] = {f"{method}.{name}": value for name, value in settings.items()}
        if method.startswith(("llm-", "encoder", "logistic:")):
            options |= {"shots": 8, "template": "levels.jinja"}
        if method.startswith("logistic:"):
            options["set"] = {"encoder.epochs": 1, "raw.preset": "paper", "forward.count": 2}
        harness.fit(rows, out=f"models/{at}", **only_used(options))
    Path("levels.jinja").unlink()
    script = f"""import harness
for at in range({len(before)}):
    harness.predict(f"models/{{at}}", "new.csv").to_parquet(f"{{at}}.parquet")"""
    subprocess.run([sys.executable, "-c", script], check=True)
    for at, (method, scores) in enumerate(zip(METHODS, before, strict=True)):
        after = pd.read_parquet(f"{at}.parquet")
        assert after["row"].tolist() == list(range(400))
        np.testing.assert_allclose(after["score"][scores.index], scores, atol=2e-4, err_msg=method)
        assert scores.nunique() > 1 or method.startswith(("pass", "column")), method
    files = [path for path in Path("models").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {
        ".json",
        ".parquet",
        ".safetensors",
        ".skops",
        ".txt",
    }


@pytest.mark.parametrize("card", sorted(STORED.glob("*/model.json")), ids=lambda p: p.parent.name)
def test_models_of_every_format_open(card, capsys):
    """tests/stored is kept as it was written. Every later version must read it."""
    serving = {"base_model": SMALL} if card.parent.name == "llm" else {}
    found = harness.predict(card.parent, STORED / "rows.csv", **serving)
    stored = pd.read_csv(f"{card.parent}.csv")
    if json.loads(card.read_text())["fit"]["slope"] < 0:  # its stored probabilities ran backwards
        assert found["probability"].rank().equals(found["score"].rank())
        assert "fit the model again" in capsys.readouterr().err
        found, stored = (own.drop(columns="probability") for own in (found, stored))
    pd.testing.assert_frame_equal(found, stored, atol=1e-3)


def test_every_step_without_large_weights_has_a_stored_model():
    cards = [json.loads(card.read_text()) for card in STORED.glob("*/model.json")]
    lacking = {*LEARNERS, *VIEWS} - {step["name"] for card in cards for step in card["steps"]}
    assert all(name.startswith(("encoder", "llm-", "text-")) for name in lacking)


def test_a_prompt_model_keeps_its_shots_masked_and_no_other_rows(rows, tiny):
    rows = rows.assign(memo=[f"order {n} for ann@example.org" for n in range(900)])
    harness.fit(rows, label="isFraud", method="llm", model=tiny, shots=4, out="model")
    kept = pd.concat(map(pd.read_parquet, Path("model").rglob("*.parquet")))
    assert len(kept) < 25 and kept["memo"].str.endswith("[email]").all()
    assert not any(b"ann@" in path.read_bytes() for path in Path("model").rglob("*.*"))


@pytest.mark.parametrize("method", ["lightgbm", "xgboost:raw+neighbours"])
def test_predict_carries_the_accounts_past_on(method, rows, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2048)  # many parts
    old, middle, new = (part for _, part in rows.groupby(np.digitize(rows["step"], [500, 600])))
    model = harness.fit(old, method=method, entity=["nameOrig", "nameDest"], **OWN)
    model.predict = partial(model.predict, remember=False)
    whole = model.predict(rows)["score"]
    pd.concat([middle, new]).to_csv("next.csv", index=False)
    assert len(list(model.predict_in_parts("next.csv", remember=False))) > 1
    np.testing.assert_array_equal(model.predict("next.csv")["score"], whole[len(old) :])
    np.testing.assert_array_equal(model.predict(new, earlier=middle)["score"], whole[new.index])
    np.testing.assert_array_equal(model.predict(old[::3])["score"], whole[: len(old) : 3])
    assert (model.predict(new, allow_gap=True)["score"] != whole[new.index]).any()
    if method == "lightgbm":
        backwards = model.predict(rows[len(old) :][::-1])["score"]
        np.testing.assert_array_equal(backwards[::-1], whole[len(old) :])


def test_probabilities_are_at_the_true_rate_and_decisions_follow_rewards_or_a_budget():
    rows = harness.simulate(200_000)
    sample, new = rows[(rows["isFraud"] == 1) | (rows.index % 5 == 0)], rows[3::10]
    model = harness.fit(
        "simulated", data=sample, split="stratified", base_rate=0.01, method="logistic"
    )
    found = model.predict(new.drop(columns="isFraud"))
    assert found["probability"].mean() == pytest.approx(0.01, rel=0.25)
    assert found["decision"].tolist() == (found["probability"] > 1 / 11).tolist()
    for budget, count in ((25, 25), ("0.35%", 70)):
        flagged = model.predict(new, budget=budget).query("decision == 1")
        assert set(flagged["row"]) == set(found.nlargest(count, "score")["row"])


def test_the_commands_keep_ids_as_text_and_read_as_the_first_file_did(rows):
    rows = rows.assign(
        day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rows["step"], "h"),
        shop_id=["007", "12", "0100"] * 300,
        ref=["=1+1", "00042", "NA", "-5"] * 225,
    ).drop(columns=["nameOrig", "nameDest"])
    style = {"index": False, "sep": ";", "decimal": ",", "date_format": "%d/%m/%Y %H:%M"}
    rows.to_csv("old.csv", **style)
    cli("fit", "old.csv", "--label", "isFraud", "--drop", "ref", "-m", "logistic", "--out", "model")
    rows[:8].drop(columns="isFraud").to_csv("new.csv", **style)  # its dates could be either
    printed = cli("predict", "model", "new.csv", "--keep", "ref").stdout
    found = pd.read_csv(io.StringIO(printed), dtype={"ref": str}, keep_default_na=False)
    assert list(found) == ["row", "score", "probability", "decision", "ref"]
    assert found["ref"][:4].tolist() == ["'=1+1", "00042", "NA", "-5"]
    np.testing.assert_allclose(
        found["score"], harness.predict("model", rows)["score"][:8], atol=1e-5
    )
    rows.drop(columns="amount").to_csv("new.csv")
    assert "has no column 'amount'" in cli("predict", "model", "new.csv", status=2).stderr


@pytest.mark.parametrize("method", ["logistic", "xgboost:raw+neighbours"])
def test_a_new_file_written_another_way_gives_the_same_scores_or_a_message(method, rows, capsys):
    rows = rows.assign(at=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rows.pop("step"), "h"))
    old, new = rows[:700], rows[700:]
    model = harness.fit(old, label="isFraud", time="at", entity="nameOrig", method=method)

    def predicted(**changes):
        capsys.readouterr()
        return model.predict(new.assign(**changes))["score"].tolist(), capsys.readouterr().err

    clean, said = predicted()
    assert "of the rows have" not in said
    assert predicted(type=new["type"].astype("str").str.title()) == (clean, said)
    as_in_a_spreadsheet = (new["at"] - pd.Timestamp(1899, 12, 30)) / pd.Timedelta(days=1)
    assert predicted(at=as_in_a_spreadsheet) == (clean, said)
    for changes, message in (
        ({"type": 7}, "In 'type', 100% of the rows have a new or rare value, such as '7'."),
        ({"oldbalanceOrg": np.nan}, "In 'oldbalanceOrg', 100% of the rows have no value."),
        ({"amount": -new["amount"]}, "In 'amount', 100% of the rows have a number outside"),
    ):
        assert message in predicted(**changes)[1]
    with pytest.raises(InputError, match=r"'at', row 0.* is not a date. Write it as [-\d :]+\.$"):
        predicted(at=np.arange(200) + 700)


def test_spellings_that_the_table_told_apart_stay_apart(rows):
    rows = rows.assign(grade=["a"] + ["A", "B", "C"] * 299 + ["B", "C"])
    options = {"label": "isFraud", "method": "logistic"}
    new = pd.concat([rows[:1]] * 4, ignore_index=True).assign(grade=["a", "A", "b", "B"])
    scores = harness.fit(rows[::-1], **options).predict(new)["score"]
    assert scores[0] != scores[1] and scores[2] == scores[3]


def test_free_text_is_not_kept_by_a_model_with_few_frauds(rows):
    rows = rows.assign(memo=[f"called Ann about order {n}" for n in range(len(rows))])
    harness.fit(rows, label="isFraud", method="lightgbm", out="model")
    assert not any(b"Ann" in path.read_bytes() for path in Path("model").rglob("*.*"))


def test_free_text_without_signal_is_ignored_by_a_tree_and_is_not_kept():
    rows = harness.simulate(3000, fraud_rate=0.15)  # Enough frauds to tell noise from a signal.
    rows = rows.assign(memo=[f"called Ann about order {n}" for n in range(len(rows))])
    model = harness.fit(rows, label="isFraud", method="lightgbm", out="model")
    assert not any(b"Ann" in path.read_bytes() for path in Path("model").rglob("*.*"))
    pd.testing.assert_frame_equal(model.predict(rows), model.predict(rows.assign(memo="new text")))


def test_a_folder_is_replaced_only_if_it_is_a_model_and_damage_is_named(rows):
    options = {"label": "isFraud", "method": "naive-bayes", "out": "model"}
    harness.fit(rows, **options).save("model")
    Path("model/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="something other than a model"):
        harness.fit(rows, **options)
    rows[:0].to_csv("empty.csv")
    assert harness.predict("model", "empty.csv").empty
    Path("model/step-1/state.json").write_text("{")
    with pytest.raises(InputError, match="step-1 is damaged"):
        harness.predict("model", rows)
    card = json.loads(Path("model/model.json").read_text())
    newer = [{"steps": [card["steps"][0] | own]} for own in ({"version": 99}, {"name": "unheard"})]
    for changes in ({"format": 99}, *newer):
        Path("model/model.json").write_text(json.dumps(card | changes))
        with pytest.raises(InputError, match="Upgrade"):
            harness.predict("model", rows)
    with pytest.raises(InputError, match="one method"):
        harness.fit(rows, label="isFraud")


def test_the_llm_and_the_encoder_work_in_cross_val_score(tiny, tiny_bert):
    from sklearn.model_selection import cross_val_score

    labels = np.array(["good", "theft"] * 60)
    rows = pd.DataFrame(
        {"colour": np.where(labels == "good", "green", "red"), "x": np.linspace(0, 1, 120)}
    )
    settings = {"set": {"encoder.learning_rate": 0.01, "encoder.fewest_steps": 40}}
    encoder = harness.EncoderClassifier(tiny_bert, options=settings)
    assert cross_val_score(encoder, rows, labels, cv=2, scoring="roc_auc").min() > 0.9
    llm = harness.LlmClassifier(tiny, shots=4)
    assert np.isfinite(cross_val_score(llm, rows, labels, cv=2, scoring="neg_log_loss")).all()
    chances = llm.fit(rows[["x"]].to_numpy(), labels).predict_proba(rows[["x"]].to_numpy())
    assert (
        llm.predict(rows[["x"]].to_numpy()).tolist()
        == llm.classes_[1 * (chances[:, 1] > 1 / 11)].tolist()
    )


def test_a_model_whose_own_template_predates_the_rules_says_so(frame, tiny, capsys):
    Path("own.jinja").write_text("{{ row.amount }}: {{ answer }}\n")
    harness.fit(
        "simulated", data=frame, method="llm", template="own.jinja", model=tiny, shots=4, out="old"
    )
    harness.predict("old", frame[:3])
    assert "Fit it again" not in capsys.readouterr().err
    card = json.loads(Path("old/model.json").read_text())
    del card["steps"][0]["rendering_version"]
    Path("old/model.json").write_text(json.dumps(card))
    harness.predict("old", frame[:3])
    assert "template rules" in capsys.readouterr().err
    card["steps"][0]["template"] = "{{ answer }}: {{ row.amount }}"
    Path("old/model.json").write_text(json.dumps(card))
    with pytest.raises(harness.InputError, match=r"the model.s template, line 1: .* only after"):
        harness.predict("old", frame[:3])
