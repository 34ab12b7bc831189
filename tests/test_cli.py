import io
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest
from support import SMALL, TEMPLATES, cli, scores

import harness
from harness.cli import main

NAMES = ["task", "method", "template", "model", "variant", "shots"]


@pytest.fixture
def call(monkeypatch, capsys):
    """The command, in this process."""

    def run(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed

    return run


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    out = tmp_path_factory.mktemp("run")
    options = {"method": ["llm", "lightgbm"], "template": ["list", "json"], "model": tiny}
    harness.run("simulated", shots=[0, 4, "all"], seeds=2, test_rows=20, out=out, **options)
    return out


def test_the_demo():
    done = cli("demo")
    assert "simulated, roc_auc" in done.stdout and "16 shots" in done.stdout
    for name in ("list", "text", "markdown", "random-forest", "xgboost", "lightgbm"):
        assert name in done.stdout
    assert "36 cells" in done.stderr and "packed rows" in done.stderr
    assert "The best template" in Path("runs/demo/report.html").read_text()


def test_help_imports_nothing_heavy():
    code = "import sys, harness.cli; print({'numpy', 'pandas', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_table_as_json(call, folder):
    records = json.loads(call("table", folder, "--format", "json").out)
    assert list(records[0]) == [
        *NAMES,
        "metric",
        "value",
        "low",
        "high",
        "seeds",
        "status",
        "note",
        "verdict",
    ]
    assert {record["shots"] for record in records} == {0, 4, "all"}
    assert {"roc_auc", "average_precision", "f1", "reward"} < {r["metric"] for r in records}
    absent = [r for r in records if r["method"] == "lightgbm" and r["shots"] == 0]
    assert {(r["status"], r["value"]) for r in absent} == {("not applicable", None)}
    assert len(json.loads(call("table", folder, "--format", "json", "--metric", "f1").out)) == 9


def test_table_layouts(call, folder):
    lines = call("table", folder, "--format", "markdown").out.splitlines()
    assert "| method | template | 0 shots | 4 shots | all |" in lines
    turned = [
        "--rows",
        "shots",
        "--cols",
        "template",
        "--where",
        "method=llm",
        "--format",
        "markdown",
    ]
    assert "| shots | list | json |" in call("table", folder, *turned).out.splitlines()
    assert r"roc\_auc" in call("table", folder, "--format", "latex").out
    assert "fraud rate of" in call("table", folder).out
    assert len(pd.read_csv(io.StringIO(call("table", folder, "--format", "csv").out))) == 9 * 20


def test_export(call, folder):
    found = pd.read_csv(io.StringIO(call("export", folder).out))
    assert list(found) == [
        *NAMES,
        "seed",
        "row",
        "label",
        "weight",
        "score",
        "decision",
        "probability",
    ]
    assert len(found) == 8 * 2 * 20
    assert found["label"].tolist() == harness.simulate()["isFraud"][found["row"]].tolist()


def test_names_stay_text_in_every_format(call, frame):
    Path("own.yaml").write_text("extends: paysim\nname: '=1|<b>[red]&_x'")
    scores("own.yaml", data=frame, method="lightgbm", shots=4, out="out")
    assert "=1|<b>[red]&_x" in call("table", "out").out
    assert r"=1\|\<b\>[red]\&\_x" in call("table", "out", "--format", "markdown").out
    assert (
        r"\textless{}b\textgreater{}{[}red]\&\_x" in call("table", "out", "--format", "latex").out
    )
    assert call("export", "out").out.splitlines()[1].startswith("'=1|")


def test_a_new_template_works_by_name_and_by_path(call, tiny):
    path = call("template", "new", "brief").out.strip()
    listed = call("template", "list").out
    assert all(name in listed for name in [*TEMPLATES, "brief"])
    show = ["simulated", "-k", 2, "--row", 5, "--row", 49_999, "--model", tiny, "--format", "json"]
    records = json.loads(call("template", "show", "brief", *show).out)
    assert records == json.loads(call("template", "show", path, *show).out)
    assert list(records[1]) == ["row", "prompt", "token_ids", "label_ids", "shot_rows"]
    assert (
        "brief"
        in call("zero-shot", "simulated", "-t", "brief", "--model", tiny, "--test-rows", 4).out
    )
    assert "exists" in call("template", "new", "brief", status=2).err
    assert "exists" in call("template", "new", path, status=2).err


def test_a_new_task_works(call):
    call("task", "new", "mine")
    assert "mine" in call("task", "list").out
    assert "# Features: amount, type" in call("task", "show", "mine").out
    assert "ealaxi/paysim1" in call("task", "show", "paysim").out


def test_an_experiment_file_and_a_grid_of_settings(call, frame):
    Path("study").mkdir()
    frame.to_csv("study/rows.csv", index=False)
    Path("study/grid.yaml").write_text(
        "task: paysim\ndata: rows.csv\nmethods: [lightgbm]\nshots: [8]\nseeds: 5\nout: results\n"
        "set: {lightgbm.num_leaves: [2, 4]}"
    )
    more = ["--set", "lightgbm.extra_trees=false", "--seeds", 1]
    call("run", "study/grid.yaml", *more)
    table = harness.load("study/results", metric="roc_auc")
    assert table["variant"].tolist() == [f"extra_trees=False num_leaves={n}" for n in (2, 4)]
    assert set(table["seeds"]) == {1}


def test_a_dry_run_needs_no_weights_and_writes_nothing(call, tiny):
    Path("bare").mkdir()
    for file in Path(tiny).glob("*.json"):
        Path("bare", file.name).write_bytes(file.read_bytes())
    options = ["simulated", "--model", "bare", "-t", "text", "-k", "4,128", "--test-rows", 10]
    printed = call("few-shot", *options, "--dry-run").out
    assert "cannot run" in printed and "length of 4,096" in printed and "prompt tokens" in printed
    assert not Path("runs").exists()


def test_a_failed_cell_gives_status_1_and_the_others_go_on(call, tiny):
    options = ["--model", tiny, "-t", "text", "-k", "2,128", "--seeds", 1, "--test-rows", 4]
    printed = call("run", "simulated", "-m", "llm", *options, status=1).out
    assert "failed (" in printed and "A prompt needs" in printed
    assert len(harness.export("runs/simulated")) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run paysin -m lightgbm", "Did you mean 'paysim'"),
        ("run simulated -m lightbgm", "Did you mean 'lightgbm'"),
        ("run simulated -m lightgbm:cooked", "no view 'cooked'"),
        ("run simulated -m lightgbm -k 3", "even number"),
        ("run simulated -m lightgbm -k -4", "whole number"),
        ("run simulated -m lightgbm -k 9000", "9000 shots need"),
        ("run simulated -m lightgbm --set lightgbm.leaves=3", "Did you mean 'num_leaves'"),
        ("run simulated -m lightgbm --set llm.style=chat", "method of this run"),
        ("run simulated -m lightgbm --base-rate 1", "base_rate"),
        ("run simulated -m lightgbm --drop amuont", "Did you mean 'amount'"),
        ("run simulated -m lightgbm --metric auc", "roc_auc"),
        ("run rows.csv -m lightgbm", "--label"),
        ("zero-shot simulated -t markdwn", "Did you mean 'markdown'"),
        ("zero-shot simulated --backend server", "--url"),
        ("zero-shot simulated --model .", "no config.json"),
        (f"zero-shot simulated --model {SMALL} --engine batch_tokens=0", "not a valid value"),
        (f"zero-shot simulated --model {SMALL} --url http://me:secret@127.0.0.1", "no password"),
        ("table nowhere", "holds no run"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(call, arguments, message):
    printed = call(*arguments.split(), status=2)
    assert message in printed.err and not printed.out
    assert not list(Path().glob("runs/*/run.json"))


def test_a_gated_model_gets_a_message_on_logging_in(serve, tmp_path):
    class GatedHub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

    env = {"HF_ENDPOINT": serve(GatedHub), "HF_HOME": str(tmp_path)}
    model = "meta-llama/Llama-3.2-1B-Instruct"
    message = cli("zero-shot", "simulated", "--model", model, status=2, env=env).stderr
    assert "is a gated model" in message and "hf auth login" in message
