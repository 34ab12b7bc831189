import base64
import html
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from support import cli, real_data

import harness
from harness.experiment.papers import PAPERS, Paper
from harness.report.page.findings import findings

HOSTILE = r'<img src="http://127.0.0.1:9/x" onerror="alert(1)"> $a_b^$ \input{x} & 50% [ü]'


def program(*names):
    if not (found := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"{names[0]} is not installed")
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny, tiny_bert):
    """Every kind of result, from a table whose names and cells are markup."""
    root = tmp_path_factory.mktemp("report")
    rows = harness.simulate(1500, fraud_rate=0.15).drop(columns=["nameOrig", "nameDest"])
    rows = rows.assign(**{"memo": "<b>card 4111 1111 1111 1111</b>", HOSTILE: rows["amount"] % 7})
    rows.to_csv(root / "rows.csv", index=False)
    shared = {"label": "isFraud", "time": "step", "folds": 1, "out": root / "run"}
    options = shared | {
        "model": tiny,
        "encoder": tiny_bert,
        "columns": 3,
        "seeds": 2,
        "test_rows": 220,
    }
    methods = ["llm", "xgboost", "dqn", f"column:{HOSTILE}"]
    settings = {"dqn.steps": 4000}
    harness.run(
        root / "rows.csv",
        method=methods,
        template=["list", "values"],
        shots=[4, 16],
        set=settings,
        **options,
    )
    methods = ["encoder", "xgboost", f"column:{HOSTILE}"]
    harness.run(root / "rows.csv", method=methods, shots="all", train_rows=40, **options)
    harness.bandit(root / "rows.csv", rounds=1000, runs=2, **shared)
    harness.stream(root / "rows.csv", method="xgboost", mode="frozen", seeds=1, periods=3, **shared)
    harness.write_report(root / "run")
    return root / "run"


def test_the_report_loads_offline_without_an_error_and_text_stays_text(folder):
    from playwright.sync_api import sync_playwright

    requests, complaints = [], []
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking"]
    with sync_playwright() as playwright:
        path = program("chromium", "chromium-browser", "google-chrome")
        page = playwright.chromium.launch(executable_path=path, args=offline).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.goto(address := (folder / "report.html").as_uri())
        widths = page.eval_on_selector_all("img", "all => all.map(own => own.naturalWidth)")
        headings = page.locator("h2, h3").all_inner_texts()
        assert f"column:{HOSTILE}" in page.inner_text("table") and not page.locator("b").count()
        assert page.evaluate("document.body.scrollWidth <= window.innerWidth")
    assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
    assert len(widths) == len(list((folder / "plots").glob("*.png"))) and min(widths) > 100
    assert headings == [
        "rows",
        "Results",
        "Plots",
        "Confusion matrices",
        "Prompts",
        "The worst mistakes",
        "Segment bandits",
        "Stream",
        "To run it again",
    ]


def test_plots_are_saved_and_a_method_keeps_its_colour(folder):
    names = {
        "roc_auc-by-shots",
        "roc",
        "precision-recall",
        "calibration",
        "reward",
        "cost",
        "training",
        "regret",
        "stream",
    }
    for kind in ("png", "svg"):
        assert names <= {path.stem for path in (folder / "plots").glob(f"*.{kind}")}

    def colour(plot):  # of the legend's line that stands before the name
        before = (folder / "plots" / f"{plot}.svg").read_text().rpartition(">xgboost")[0]
        return re.findall(r"stroke: (#\w+)", before)[-1]

    assert colour("roc") == colour("cost") == colour("stream")
    first = re.search(r'base64,([^"]+)"', (folder / "report.html").read_text())[1]
    assert base64.b64decode(first) == (folder / "plots" / "roc_auc-by-shots.svg").read_bytes()


def test_it_shows_the_exact_prompt_masked_rows_and_a_file_that_runs_it_again(folder, tiny, capsys):
    text = (folder / "report.html").read_text()
    blocks = [html.unescape(own) for own in re.findall(r"<pre>\n?(.*?)</pre>", text, re.DOTALL)]
    options = {"label": "isFraud", "time": "step", "folds": 1, "model": tiny, "columns": 3}
    (shown,) = harness.show_prompts("list", folder.parent / "rows.csv", drop=HOSTILE, **options)
    assert shown["prompt"] in blocks
    assert "one false alarm more would add 48 here" in text
    assert "heaviest columns" in text and "card [card]" in text and "4111 1111" not in text
    Path("again.yaml").write_text(blocks[-1], encoding="utf-8")
    harness.run("again.yaml", out=folder)
    assert "nothing to run" in capsys.readouterr().err


def test_without_its_table_a_report_says_what_it_leaves_out(frame):
    harness.run(frame, label="isFraud", method="logistic", shots=8, seeds=1, folds=1, out="run")
    text = harness.write_report("run").read_text()
    assert "was a DataFrame" in text and "<h3>Prompts" not in text and "Stream" not in text
    assert "<th>oldbalanceOrg" in harness.write_report("run", data=frame).read_text()
    assert "not as it was" in harness.write_report("run", data=frame[1:]).read_text()


def test_the_latex_table_compiles(folder):
    table = cli("table", folder, "--format", "latex", "--metric", "roc_auc,money_saved").stdout
    Path("table.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{table}\end{{document}}", encoding="utf-8"
    )
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "table.tex"], check=True, capture_output=True
    )
    assert Path("table.pdf").stat().st_size > 1000 and r"\textbackslash{}input" in table


def test_the_opening_sentences():
    lines = [
        ("llm", "list", 4, 0.80, "best", 100),
        ("llm", "text", 4, 0.60, "behind", 200),
        ("xgboost", None, 4, 0.70, "tied", 0),
        ("llm", "list", 16, 0.82, "behind", 400),
        ("llm", "text", 16, 0.70, "behind", 800),
        ("xgboost", None, 16, 0.95, "best", 0),
    ]
    areas = pd.DataFrame(
        lines, columns=["method", "template", "shots", "value", "verdict", "tokens"]
    )
    areas = areas.assign(metric="roc_auc", variant="", status="ok", low=areas["value"] - 0.1)
    records = pd.concat([areas, areas.assign(metric="tokens_per_row", value=areas["tokens"])])
    assert findings(records, ["possible leak: x"]) == [
        "Take these figures with care. There is a possible leak: x.",
        "With 4 labels, llm list leads with a ROC-AUC of 0.800; xgboost cannot be told from it.",
        "With 16 labels, xgboost leads with a ROC-AUC of 0.950, surely ahead of the rest.",
        "The trees overtake the prompted LLM between 4 and 16 labels.",
        "The best template over all shot counts is list, with a mean ROC-AUC of 0.810 and prompts"
        " of 400 tokens at 16 labels (text has 0.650 and 800).",
    ]


@pytest.mark.parametrize("name", ["serialization", "llm-rl", "gcn-rl", "rdqn"])
def test_every_published_figure_belongs_to_a_line_of_its_experiment(name, tiny, tiny_bert):
    from harness.experiment.grid import expand
    from harness.report.verdicts import named

    for part in Paper.load(name, None).about.parts:
        paper = Paper.load(name, part)
        cells = expand(paper.request({"model": tiny, "encoder": tiny_bert, "seeds": 1}))
        lines = [
            {key: getattr(c, key) for key in ("method", "template", "model", "variant")}
            for c in cells
        ]
        for words, figures in (
            pair for own in paper.part.published.values() for pair in own.items()
        ):
            shots = [str(cells[at].shots) for at in named(lines, words)]
            assert figures.keys() <= set(shots) and len(shots) == len(set(shots)), words
    assert len(PAPERS.all()) == 5


def test_reproduce_sets_the_papers_figures_beside_ours_and_lists_departures(frame, tiny):
    options = {"model": tiny, "shots": [0, 8], "seeds": 1, "test_rows": 8, "template": "list"}
    found = harness.reproduce("serialization", data=frame, summary="kept", **options)
    published = found.table.dropna(subset="published").set_index(["method", "shots"])["published"]
    assert published["llm", 0] == 0.475 and published["xgboost", 8] == 0.708 and len(published) == 5
    said = " ".join(found.departures)
    assert f"model is {tiny}, in place of meta-llama" in said and "has 2,000 rows" in said
    assert {path.name for path in Path("kept").iterdir()} == {
        "README.md",
        "roc_auc-by-shots.png",
    }


def test_reproduce_the_bandits():
    data = real_data("sparkov_all_frauds.csv")
    printed = cli("reproduce", "bandits", "--data", data, "--base-rate", 0.00386).stdout
    assert (
        re.search(r"regret +ucb1 +5\.0\d+ +35\d\d +2991", printed)
        and "base_rate is 0.00386" in printed
    )
