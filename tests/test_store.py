"""Resuming, staleness, and the stored format."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import HARNESS, SMALL, cli, plain_log_odds, random_model, scores
from transformers import AutoModelForCausalLM

import harness
from benchmarks.cases import single_job
from harness import InputError
from harness.process import IsolatedProcess


@pytest.fixture
def llm(frame, tiny):
    return {
        "data": frame,
        "method": "llm",
        "template": "list",
        "model": tiny,
        "shots": 4,
        "test_rows": 8,
    }


def rows_left(**options):
    return harness.run("simulated", dry_run=True, **{"seeds": 1} | options)["rows"].sum()


def test_a_killed_run_ends_with_the_scores_of_one_left_alone():
    command = ["run", "simulated", "-m", "llm", "-t", "markdown", "-k", "4", "--seeds", "1"]
    command += ["--model", SMALL, "--dtype", "bfloat16", "--test-rows", "96", "--out"]
    running = subprocess.Popen([*HARNESS, *command, "killed"], stderr=subprocess.DEVNULL)
    while not (parts := list(Path("killed").glob("cells/*/scores.parquet"))):
        assert running.poll() is None
        time.sleep(0.02)
    running.kill()
    running.wait()
    assert 0 < (done := len(pd.read_parquet(parts[0]))) < 96
    assert set(harness.load("killed")["status"]) == {"unfinished"}
    assert f"{96 - done} rows to score" in cli(*command, "killed").stderr
    cli(*command, "alone")
    pd.testing.assert_frame_equal(
        harness.export("killed"), harness.export("alone"), check_exact=True
    )


def test_more_test_rows_score_only_the_new_ones(llm):
    small = scores(**llm)
    assert rows_left(**llm | {"test_rows": 20}) == 12
    large = scores(**llm | {"test_rows": 20}).set_index("row")
    assert large.loc[small["row"], "score"].tolist() == small["score"].tolist()


def test_a_finished_run_loads_no_model_and_no_tree_library(tiny):
    code = (
        "import sys, harness;"
        f"t = harness.run('simulated', model={tiny!r}, shots=4, seeds=1, test_rows=4);"
        "assert not t.attrs['failed'];"
        "print(*sorted({'transformers', 'lightgbm', 'xgboost'} & set(sys.modules)))"
    )
    loaded = [subprocess.check_output([sys.executable, "-c", code], text=True) for _ in range(2)]
    assert "transformers" in loaded[0] and not loaded[1].strip()


def test_the_tree_process_never_imports_torch(monkeypatch):
    monkeypatch.setattr(IsolatedProcess, "needed", True)
    _, job = single_job(method="lightgbm", shots=4)
    with job.context.runtime as runtime:
        assert len(job.fit().score(job.test)) == len(job.test)
        loaded = runtime.isolated_process.call(lambda: set(sys.modules))
    assert "lightgbm" in loaded and "torch" not in loaded


def test_no_old_score_is_served_after_a_change(llm, tiny):
    shutil.copytree(tiny, "model")
    Path("own.jinja").write_text("{{ row.amount }}: {{ answer }}\n")
    llm |= {"model": "model", "template": "own.jinja"}
    seen = [scores(**llm | {"shots": [2, 4]}).query("shots == 4")["score"].tolist()]

    def assert_new():
        assert rows_left(**llm) == 8
        found = scores(**llm)
        assert set(found["shots"]) == {4}  # the other line was made with the old one
        assert found["score"].tolist() not in seen
        seen.append(found["score"].tolist())

    Path("own.jinja").write_text("{{ row.amount }}; {{ answer }}\n")
    assert_new()
    random_model("llama", vocab_size=49152, initializer_range=0.1).save_pretrained("model")
    assert_new()
    llm["data"] = llm["data"].assign(amount=llm["data"]["amount"] * 2)
    assert_new()
    Path("simulated.yaml").write_text("extends: simulated\nlabel_words: [no, yes]")
    assert harness.run("simulated.yaml", dry_run=True, seeds=1, **llm)["rows"].sum() == 8
    assert rows_left(**llm | {"dtype": "float16"}) == 8
    assert rows_left(**llm) == 0


def test_another_base_rate_changes_decisions_and_rescores_nothing(llm):
    low = scores(**llm, base_rate=1e-9)
    assert rows_left(**llm, base_rate=0.999999) == 0
    high = scores(**llm, base_rate=0.999999)
    assert low["score"].equals(high["score"])
    assert (set(low["decision"]), set(high["decision"])) == ({0}, {1})


def test_windows_average_the_log_odds_of_shots_that_do_not_fit(frame, tiny):
    options = {"data": frame, "model": tiny, "shots": 128, "overflow": "windows"}
    found = scores(method="llm", template="list", dtype="float32", test_rows=2, **options)
    windows = harness.show_prompts("list", "simulated", rows=found["row"][:1], **options)
    assert len(windows) == 2 and len({row for w in windows for row in w["shot_rows"]}) == 128
    model = AutoModelForCausalLM.from_pretrained(tiny)
    expected = np.mean([plain_log_odds(model, w["token_ids"], w["label_ids"]) for w in windows])
    assert found["score"][0] == pytest.approx(expected, abs=1e-3)
    assert "mean of 2 windows" in harness.load("runs/simulated")["note"][0]


def test_a_full_disk_damages_nothing(llm, monkeypatch):
    before = scores(**llm)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(harness.HarnessError, match="No space"):
        patch.setattr(os, "fsync", full)
        scores(**llm | {"test_rows": 20})
    pd.testing.assert_frame_equal(harness.export("runs/simulated"), before)


def test_two_runs_in_one_folder_both_land():
    command = [*HARNESS, "run", "simulated", "-k", "4", "--seeds", "1", "-m"]
    running = [subprocess.Popen([*command, method]) for method in ("lightgbm", "xgboost")]
    assert [process.wait() for process in running] == [0, 0]
    table = harness.load("runs/simulated", metric="roc_auc")
    assert dict(zip(table["method"], table["status"], strict=True)) == {
        "lightgbm": "ok",
        "xgboost": "ok",
    }


def test_folders_that_use_one_name_for_two_things_are_kept_apart(llm):
    for folder in ("a", "b"):
        Path("own.jinja").write_text(folder + "{{ row.amount }}: {{ answer }}\n")
        scores(**llm | {"template": "own.jinja", "out": folder})
    scores(**llm | {"base_rate": 0.3, "out": "c"})
    table = harness.load("a", "b", "c", "a", metric="roc_auc")
    assert table["variant"].tolist() == ["", "run=b", ""]
    assert table["task"].tolist() == ["simulated", "simulated", "simulated (c)"]


@pytest.mark.parametrize("version", [3, 4])
def test_every_format_opens(version):
    """tests/stored is kept as it was written. Every later version must read it."""
    folder = Path(__file__).parent / "stored" / f"format-{version}"
    expected = pd.read_csv(folder / "export.csv")
    found = harness.export(folder)
    for name in ("method", "seed", "row", "label", "decision"):
        assert found[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(found[["score", "weight"]], expected[["score", "weight"]])
    assert set(harness.load(folder, metric="roc_auc")["status"]) - {"not applicable"} == {"ok"}
    saved = harness.load(folder, metric="money_saved", members=True, where={"shots": "all"})
    assert saved["low"].notna().all() and "in 2 folds" in saved["note"][0]


def test_a_newer_or_damaged_store_gets_a_message():
    Path("run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        harness.load(".")
    Path("run.json").write_text(json.dumps({"format": 2, "tasks": {}, "cells": []}))
    with pytest.raises(InputError, match="before the first release"):
        harness.load(".")
    Path("run.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        harness.load(".")
