"""The commands and code that the manual shows, on small tables and tiny models."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from support import scores
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.engines import backends
from harness.files import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "results" / "README.md"]
COMMANDS = typer.main.get_command(app).commands
SMALLER = {"--seeds": "1", "--test-rows": "8", "--rounds": "500", "--runs": "2", "--periods": "2"}
SLOW = {
    "dqn": "steps=1024",
    "ppo": "steps=1024",
    "gcn": "epochs=1",
    "gcn-dqn": "steps=200",
    "rdqn": "steps=1024",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = (own for block in blocks(page, "sh") for own in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("harness ")]


def options_of(words):
    command, rest = COMMANDS[words[0]], words[1:]
    if hasattr(command, "commands"):
        command, rest = command.commands[rest[0]], rest[1:]
    command.make_context("harness", list(rest))  # refuses an unknown option
    return {flag for parameter in command.params for flag in parameter.opts}


@pytest.fixture
def desk(tiny, tiny_bert, monkeypatch):
    """The files that the manual names. Built-in tasks read small local tables."""
    resolve = backends.resolve_model
    monkeypatch.setattr(
        backends, "resolve_model", lambda name: resolve(tiny_bert if "bert" in name else tiny)
    )
    rows, random = harness.simulate(700, fraud_rate=0.3), np.random.default_rng(0)
    when = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(rows["step"], "h")
    fraud, amount = rows["isFraud"], rows["amount"]
    parts = {f"V{n}": random.normal(fraud * (n % 2)) for n in range(1, 9)}
    person = {"gender": "F", "dob": "1980-01-01", "state": "OH", "city_pop": 10}
    payments = {
        "payment_id": range(700),
        "paid_at": when,
        "user": rows["nameOrig"],
        "amount": amount,
    }
    tables = {
        "paysim": rows,
        "simulated": rows,
        "creditcard": parts | {"Time": rows["step"], "Amount": amount, "Class": fraud},
        "sparkov": person
        | {"trans_date_trans_time": when, "cc_num": 1, "merchant": "m"}
        | {"category": rows["type"], "amt": amount, "is_fraud": fraud},
        "claims": {"kind": rows["type"], "amount": amount, "fraud_reported": fraud},
        "payments": payments | {"risk": parts["V1"], "fraud": fraud},
        "next-week": payments | {"risk": 0},
    }
    Path("tasks").mkdir()
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        if (TASKS.built_in / f"{name}.yaml").exists():
            own = f"extends: {TASKS.built_in / name.replace('simulated', 'paysim')}.yaml"
            Path(f"tasks/{name}.yaml").write_text(f"{own}\nsource: {{path: ../{name}.csv}}")
    Path("tasks/creditcard-balanced.yaml").write_text(
        (TASKS.built_in / "creditcard-balanced.yaml").read_text()
    )


def run(words):
    known = options_of(words)
    words = [
        {"0,4,16,64": "0,4", "16,64": "4", "64": "8", "64,all": "8,all"}.get(w, w) for w in words
    ]
    smaller = SMALLER | {"-k": "4"} if words[0] == "few-shot" else dict(SMALLER)
    arms = words[words.index("--arms") + 1] if "--arms" in words else "category"
    if words[0] == "bandit" and arms in ("category", "tree"):
        del smaller["--test-rows"]
    at_all = "-k" not in words or "all" in words[words.index("-k") + 1]
    words += [
        x
        for pair in smaller.items()
        if pair[0] in known and (pair[0] != "-k" or "-k" not in words)
        for x in pair
    ]
    for name in {word.partition(":")[0] for word in words} & SLOW.keys():
        words += ["--set", f"{name}.{SLOW[name]}"]
    if (
        at_all
        and "--train-rows" in known
        and any("encoder" in word or "llm-" in word or word == "explain" for word in words)
    ):
        words += ["--train-rows", "40"]
    done = CliRunner().invoke(app, words, catch_exceptions=False)
    assert done.exit_code == 0, (words, done.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_the_manuals_commands_and_code_run(page, desk):
    """Those that need the real samples, a GPU or a server are checked for their options only."""
    if page.stem == "commands":
        for task in ("paysim", "simulated"):
            harness.run(task, method=["lightgbm", "logistic"], shots=[8, 64], seeds=1)
    for code in blocks(page, "python"):
        if file_name := re.match(r"# (\w+\.py)\n", code):
            Path(file_name[1]).write_text(code)
    for words in commands(page):
        options_of(words) if re.search("SAMPLES|--backend", " ".join(words)) else run(words)
    for text in blocks(page, "yaml") if page.stem == "commands" else ():
        Path("shown.yaml").write_text(text)
        run(["run", "shown.yaml", "-k", "4"])
    for code in blocks(page, "python") if page.stem != "extending" else ():
        exec(code.replace("10_000", "64"), {"harness": harness})
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        titles = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else []
        assert linked.exists(), target
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        ], anchor


def test_the_manuals_own_learner_is_short_and_works_everywhere(frame):
    (code,) = (x for x in blocks(ROOT / "docs" / "extending.md", "python") if "centroid.py" in x)
    Path("centroid.py").write_text(code)
    options = {"data": frame, "plugin": "centroid.py"}
    settings = {"centroid.sharpness": 1}
    found = scores(method="centroid:chi2", shots=64, set=settings, jobs=2, **options)
    assert found.groupby("label")["score"].mean().is_monotonic_increasing
    model = harness.fit("simulated", method="centroid", **options)
    assert model.predict(frame)["score"].nunique() > 1000 and len(code.splitlines()) < 40


def test_every_help_has_an_example_with_real_options():
    groups = [
        own.commands.values() if hasattr(own, "commands") else [own] for own in COMMANDS.values()
    ]
    for command in (command for group in groups for command in group):
        options_of(shlex.split(command.epilog.removeprefix("Example: harness ")))
    for words in ([], ["task"], ["template"]):
        assert "Example: harness" in CliRunner().invoke(app, [*words, "--help"]).output
