"""What commands print and write, on limited terminals, full disks and others' folders."""

import csv
import errno
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console
from support import HARNESS

import harness
from harness import progress
from harness.cli import main
from harness.report.formats import write_csv
from harness.store.disk import StoreError, put, read_record, reading
from harness.store.records import FORMAT

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b\x08"
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
NAME = "交易"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run of a task whose name is not Latin."""
    root = tmp_path_factory.mktemp("output")
    harness.simulate(1000, fraud_rate=0.1).to_csv(root / f"{NAME}.csv", index=False)
    options = {"label": "isFraud", "method": "logistic", "shots": 8, "seeds": 1, "folds": 1}
    harness.run(root / f"{NAME}.csv", out=root / "run", **options)
    return root / "run"


@pytest.fixture
def call(monkeypatch, capsys):
    """Run a command in this process, and return what it prints."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed.out + printed.err

    return run


def only_message(command, **options):
    done = subprocess.run(list(map(str, command)), stderr=subprocess.PIPE, text=True, **options)
    assert done.returncode in (1, 2) and len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["table", "export", "--help"])
def test_a_full_disk_or_a_closed_pipe_gets_one_message(folder, command):
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full, os.fdopen(writer, "w") as closed:
        for stdout, cause in ((full, "No space left"), (closed, "Broken pipe")):
            message = only_message([*HARNESS, command, folder], stdout=stdout)
            assert f"Cannot write to standard output: {cause}" in message


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_report_in_a_read_only_folder_gets_one_message(folder):
    # Root obeys permissions once it gives up the capability to override them.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
    folder.chmod(0o555)
    try:
        message = only_message([*as_user, *HARNESS, "report", folder])
    finally:
        folder.chmod(0o755)
    assert f"Cannot write {folder}" in message and "Permission denied" in message


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(
    "command", ["run locked/a.csv --label a", "table locked/run", "predict locked/model a.csv"]
)
def test_a_path_that_may_not_be_read_is_not_called_missing(command):
    without_override = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    as_user = without_override if os.getuid() == 0 else []
    Path("locked").mkdir(mode=0)
    try:
        message = only_message([*as_user, *HARNESS, *command.split()])
    finally:
        Path("locked").chmod(0o755)
    assert "Permission denied" in message


def test_a_write_whose_draft_cannot_be_removed_either_gets_a_message():
    Path("plots").write_text("a file, where a folder is needed")
    with pytest.raises(StoreError, match="Cannot write plots"):
        put(Path("plots/roc.png"), b"")


def test_nothing_is_printed_after_a_runs_last_message(tiny):
    options = ["-m", "llm", "-t", "list", "-k", 0, "--test-rows", 4, "--model", tiny]
    done = subprocess.run([*HARNESS, "run", "simulated", *map(str, options)], capture_output=True)
    assert done.stderr.splitlines()[-1].startswith(b"Stored in runs/simulated.")


def test_any_other_refusal_of_the_system_gets_a_message(call):
    assert call("table", "x" * 5000, status=1).count("File name too long") == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("table", NAME.encode("unicode_escape")),
        ("export", NAME.encode()),
        ("table --format csv", NAME.encode()),
        ("table --format markdown", NAME.encode()),
        ("table --format json", json.dumps(NAME).encode()),
    ],
)
def test_a_narrow_encoding_loses_no_character(call, folder, monkeypatch, arguments, expected):
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252"))
    call(*arguments.split(), folder)
    assert expected in written.getvalue()


def test_control_characters_never_reach_the_terminal(call, frame, tiny):
    key = f"kind{CONTROLS}"
    frame = frame[["isFraud", "amount"]].assign(**{key: frame["type"] + CONTROLS})
    frame.to_csv("rows.csv", index=False)
    Path("tasks").mkdir()
    task = {"name": key, "description": key, "question": key, "label": "isFraud"}
    Path("tasks/odd.yaml").write_text(json.dumps(task | {"source": {"path": "../rows.csv"}}))
    for printed in (
        call("run", "odd", "-m", "logistic", "-k", 8, "--seeds", 1),
        call("bandit", "odd", "--runs", 2, "--rounds", 100),
        call("task", "show", "odd", "--reducts"),
        call("task", "list"),
        call("template", "show", "list", "odd", "--model", tiny),
        call("run", "rows.csv", "--label", "absent", "-m", "logistic", status=2),
    ):
        assert not CONTROL.search(printed) and r"\x1b[2J" in printed


def test_the_progress_bar_escapes_control_characters(monkeypatch):
    console = Console(file=io.StringIO(), force_terminal=True, width=200, _environ={})
    monkeypatch.setattr(progress, "_console", console)
    with progress.ProgressBar(1) as meter:
        meter.begin(CONTROLS)
    assert r"\x1b[2J" in console.file.getvalue() and "\x1b[2J" not in console.file.getvalue()


def test_csv_keeps_control_characters_except_on_a_terminal():
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    write_csv([pd.DataFrame({CONTROLS: [CONTROLS]})], terminal)
    assert not CONTROL.search(terminal.getvalue())
    assert through_csv(CONTROLS) == CONTROLS


def through_csv(text):
    out = io.StringIO(newline="")
    write_csv([pd.DataFrame({text: [text], "n": 1})], out)
    (name, _), (value, _) = csv.reader(io.StringIO(out.getvalue(), newline=""))
    assert name == value
    return value


@pytest.mark.parametrize(
    "text",
    [
        *("+1555", "+1 (202) 555-0143", "+1 202 555 0143 ext. 12", "+49 30/1234", "-1,234.50"),
        *("-.5", "+1e-3", "-12%", "-$5.00", "-5.00 EUR", "-", "--", "a\r=1+1"),
    ],
)
def test_csv_keeps_text_that_cannot_run(text):
    assert through_csv(text) == text


@pytest.mark.parametrize(
    "text", ["=1", "+A1", "-A1", "+1+A1", "-1-A1", "-2+3", "@SUM(1)", "+1-SUM(1)", " =1", "\t=1"]
)
def test_csv_defuses_formulas(text):
    assert through_csv(text) == f"'{text}"


def record(text):
    Path("run.json").write_text(text)
    return read_record(Path("run.json"), ("tasks", "cells"), FORMAT, "Restore it.")


@pytest.mark.parametrize(
    "text", ["{}", "[1]", '{"id": 7}', '{"format": "v2"}', '{"format": 1}', '{"a": 1}\n{}', "hi"]
)
def test_another_programs_record_is_not_called_damaged(text):
    with pytest.raises(harness.InputError, match=r"not written by .*Choose another folder\.$"):
        record(text)


def test_our_own_record_is_read_or_called_damaged(folder):
    text = (folder / "run.json").read_text()
    assert record(text) == json.loads(text)
    for length in (0, 5, 200):
        with pytest.raises(harness.InputError, match=r"is damaged .* Restore it\.$"):
            record(text[:length])


def test_a_file_that_may_not_be_read_is_not_called_damaged():
    with pytest.raises(harness.InputError, match="Allow reading"), reading(Path("cell.json")):
        raise PermissionError(errno.EACCES, "Permission denied")


@pytest.mark.parametrize("command", ["table .", "run simulated -m logistic -k 4 --out ."])
def test_nothing_is_written_beside_another_programs_run_file(call, command):
    Path("run.json").write_text('{"id": 7}')
    assert "not written by tabular-harness" in call(*command.split(), status=2)
    assert list(Path().iterdir()) == [Path("run.json")]


@pytest.mark.parametrize(
    "command", ["predict other x.csv", "fit simulated -m logistic --out other"]
)
def test_another_programs_model_is_not_replaced(call, command):
    Path("other/step-0").mkdir(parents=True)
    Path("other/model.json").write_text('{"format": "layers-model"}')
    assert "not written by tabular-harness" in call(*command.split(), status=2)
    assert "layers-model" in Path("other/model.json").read_text()


def test_a_task_file_is_written_without_control_characters(call, frame):
    frame.rename(columns={"type": f"kind{CONTROLS}"}).to_csv("rows.csv", index=False)
    call("task", "new", "rows.csv", "--label", "isFraud")
    assert r"Features: step, kind\x1b" in call("task", "show", "rows")
