import base64
import html
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import cli, real_data

import harness
from harness.config.results import ReviewOptions
from harness.evaluation.result_rows import read_result_rows
from harness.evaluation.results import measure_by_task, summarise
from harness.report.drawing import new_figure, save_figure
from harness.report.page.findings import findings
from harness.store.folder import Store
from harness.studies.papers import PAPERS, Paper

HOSTILE = r'<img src="http://127.0.0.1:9/x" onerror="alert(1)"> $a_b^$ \input{x} & 50% [ü]'


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if not path:
        pytest.skip(f"{names[0]} is not installed")
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny, tiny_bert):
    """A run folder with every kind of result, from a table whose names and values are markup."""
    root = tmp_path_factory.mktemp("report")
    rows = harness.simulate(1500, fraud_rate=0.15).drop(columns=["nameOrig", "nameDest"])
    rows = rows.assign(**{"memo": "<b>card 4111 1111 1111 1111</b>", HOSTILE: rows["amount"] % 7})
    rows.to_csv(root / "rows.csv", index=False)
    shared = {"label": "isFraud", "time": "step", "folds": 1, "out": root / "run"}
    options = shared | {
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
        model=tiny,
        **options,
    )
    methods = ["encoder", "xgboost", f"column:{HOSTILE}"]
    harness.run(
        root / "rows.csv", method=methods, shots="all", train_rows=40, encoder=tiny_bert, **options
    )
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
        widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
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
        "Masked columns",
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

    def colour(plot):  # The legend's line comes just before the method's name.
        before = (folder / "plots" / f"{plot}.svg").read_text().rpartition(">xgboost")[0]
        return re.findall(r"stroke: (#\w+)", before)[-1]

    assert colour("roc") == colour("cost") == colour("stream")
    first = re.search(r'base64,([^"]+)"', (folder / "report.html").read_text())[1]
    assert base64.b64decode(first) == (folder / "plots" / "roc_auc-by-shots.svg").read_bytes()


def test_it_shows_the_exact_prompt_masked_rows_and_a_file_that_runs_it_again(folder, tiny, capsys):
    text = (folder / "report.html").read_text()
    blocks = [html.unescape(block) for block in re.findall(r"<pre>\n?(.*?)</pre>", text, re.DOTALL)]
    options = {"label": "isFraud", "time": "step", "folds": 1, "model": tiny, "columns": 3}
    (shown,) = harness.show_prompts("list", folder.parent / "rows.csv", drop=HOSTILE, **options)
    assert shown["prompt"] in blocks
    assert "one more false alarm among them would add 48 here" in text
    assert "top column weights" in text and "card [card]" in text and "4111 1111" not in text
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


def opening(folder, strengths):
    """Return the findings after replacing all scores by noise, plus a given strength for frauds."""
    store = Store(Path(folder))
    random = np.random.default_rng(0)
    labels = harness.export(folder).groupby("row")["label"].first()
    noise = pd.Series(random.normal(size=len(labels)), labels.index)
    for entry in store.index().cells:
        scores = store.scores(entry.key)
        strength = strengths[entry.template or entry.method, entry.shots]
        planted = noise + strength * labels + random.normal(0, 0.3, len(labels))
        scores["score"] = planted[scores["row"]].to_numpy()
        scores.to_parquet(Path(folder, "cells", entry.key, "scores.parquet"))
    results = read_result_rows([Path(folder)])
    ((_, _, measurements),) = measure_by_task(results, ReviewOptions())
    return " ".join(findings(summarise(results), measurements))


def test_the_opening_sentences_claim_only_significant_differences(frame, tiny):
    options = {"model": tiny, "template": ["list", "values"], "columns": 1, "test_rows": 80}
    options |= {"method": ["llm", "xgboost"], "shots": [4, 8], "folds": 1, "out": "run"}
    harness.run(frame, label="isFraud", **options)
    close = {("list", 4): 1.05, ("values", 4): 1, ("xgboost", 4): 1}
    close |= {("list", 8): 1, ("values", 8): 1, ("xgboost", 8): 1.1}
    text = opening("run", close)
    assert text.count("no other method is significantly worse") == 2
    assert "With 4 and 8 labelled rows, there is no clear winner between tree models and" in text
    assert "The best template with 4 and 8 labelled rows is undecided" in text

    text = opening("run", close | {("list", 4): 4, ("xgboost", 8): 4})
    assert text.count("every other method is significantly worse") == 2
    assert "With 4 labelled rows, the best prompted LLM is significantly better" in text
    assert "With 8 labelled rows, the best tree model is significantly better" in text
    assert "with 4 labelled rows is list" in text and "with 8 labelled rows is undecided" in text
    lengths = r"With 8 labelled rows, the mean prompt length is \d+ tokens for list and"
    assert re.search(lengths, text)


@pytest.fixture
def people():
    """Every personal value holds Zyx, 900 or 1961. Nothing but its declaration marks `badge`."""
    random = np.random.default_rng(0)
    numbers = np.arange(300) % 40
    columns = {
        "holder_name": [f"Zyx Holder{n}" for n in numbers],
        "street": [f"{n + 1} Zyx Lane" for n in numbers],
        "dob": [f"1961-01-{n % 28 + 1:02}" for n in numbers],
        "ssn": 900_161_105 + 7 * numbers,
        "memo": [f"from zyx holder{n}" if n % 4 else "left at 7 Zyx Road" for n in numbers],
        "badge": [f"Qwv {n}" for n in numbers],
        "product_name": random.choice(["Desk Lamp", "Floor Lamp"], 300),
        "amount": random.integers(1, 99, 300),
        "fraud": random.random(300) < 0.4,
    }
    pd.DataFrame(columns).to_csv("people.csv", index=False)
    return {"shots": 4, "seeds": 1, "folds": 1, "test_rows": 20, "out": "run"}


def page_text(path):
    return html.unescape(re.sub(r'base64,[^"]+|\b[0-9a-f]{32}\b', "", path.read_text()))


def test_the_page_masks_what_looks_personal_and_prompts_stay(people, tiny, tiny_bert):
    options = people | {"label": "fraud"}
    Path("born.jinja").write_text('{{ row.dob | time("%Y-%m") }} {{ answer }}')
    templates = ["list", "json", "narrative", "born.jinja"]
    harness.run("people.csv", method="llm", template=templates, model=tiny, **options)
    settings = {"encoder.epochs": 1, "encoder.overflow": "cut"}
    harness.run("people.csv", method="encoder", encoder=tiny_bert, set=settings, **options)
    harness.bandit("people.csv", label="fraud", category="street", rounds=100, runs=2, out="run")
    text = page_text(harness.write_report("run"))
    assert not re.search("(?i)zyx|900161|1961-", text)
    assert text.count("<pre>\n") == 4 and "from [personal]" in text and "at [personal]" in text
    assert "Lamp</td>" in text and "masked in these columns: memo." in text
    masked = "holder_name (names), street (addresses), dob (birth dates), ssn (identity numbers)"
    assert "dob_weekday (birth dates)" in text
    assert masked in text and "computes with a column that this page masks" in text
    (shown,) = harness.show_prompts("list", "people.csv", label="fraud", model=tiny)
    assert "Zyx Holder" in shown["prompt"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_column_that_any_run_declares_personal_is_masked_for_all(people, tiny, order):
    runs = [
        {"method": "llm", "template": "list", "model": tiny},
        {"method": "logistic", "personal": "badge"},
    ]
    for options in runs[::order]:
        harness.run("people.csv", label="fraud", **people, **options)
    text = page_text(harness.write_report("run"))
    assert "Qwv" not in text and "badge (declared personal)" in text and "Lamp</td>" in text


def test_a_task_files_personal_columns_bind_the_folder_even_when_it_is_gone(people):
    task = Path("private.yaml")
    task.write_text("source: {path: people.csv}\nlabel: fraud\npersonal: [badge]")
    harness.run(task, method="logistic", **people)
    harness.run("people.csv", label="fraud", method="logistic", **people)
    text = page_text(harness.write_report("run"))
    assert "Qwv" not in text and text.count("badge (declared personal)") == 2
    task.unlink()
    text = page_text(harness.write_report("run"))
    assert "Qwv" not in text and "its personal columns are not known" in text


def test_no_error_brings_a_value_onto_the_page(people, capsys):
    harness.run("people.csv", label="fraud", method=["logistic", "xgboost"], **people)
    store = Store(Path("run"))
    failure = {"problem": "failed", "note": "ValueError: Zyx Holder3"}
    store.update([store.index().cells[0].model_copy(update=failure)])
    table = pd.read_csv("people.csv", dtype=str)
    table.loc[5, "ssn"] = "Zyx"
    text = page_text(harness.write_report("run", data=table))
    assert "Zyx" not in text and "`harness report` prints the cause" in text
    assert "'Zyx' is not a number" in capsys.readouterr().err


def test_a_page_without_rows_needs_no_table(people, tiny):
    harness.run("people.csv", label="fraud", method="llm", template="list", model=tiny, **people)
    text = page_text(harness.write_report("run", rows=False))
    assert not re.search("Lamp|Qwv|<h3>Prompts|mistake", text) and "<h3>Results" in text
    Path("people.csv").unlink()
    assert not cli("report", "run", "--no-rows").stderr
    assert page_text(Path("run/report.html")) == text


def test_a_users_own_files_stay_and_ours_are_replaced(people):
    harness.run("people.csv", label="fraud", method="logistic", **people)
    Path("run/plots").mkdir()
    Path("run/report.html").write_text("<title>Notes on tabular-harness</title>")
    for kind in ("png", "svg"):
        new_figure().subplots().figure.savefig(f"run/plots/roc.{kind}", dpi=110)
    theirs = {p: p.read_bytes() for p in [*Path("run/plots").iterdir(), Path("run/report.html")]}
    assert harness.write_report("run") == Path("run/report-2.html")
    files = set(Path("run").rglob("*"))
    assert Path("run/plots/roc-2.png") in files
    assert "without rows or prompts" in harness.write_report("run", rows=False).read_text()
    assert set(Path("run").rglob("*")) == files
    assert theirs == {path: path.read_bytes() for path in theirs}


def test_plots_from_before_they_were_marked_are_replaced():
    axes = new_figure().subplots()
    axes.grid(color="0.92")
    axes.figure.savefig("roc.png", dpi=110)
    axes.figure.savefig("roc.svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))
    svg = save_figure(new_figure(), Path("roc"))
    assert sorted(path.name for path in Path().iterdir()) == ["roc.png", "roc.svg"]
    assert Path("roc.svg").read_bytes() == svg


def test_a_users_own_bandit_folder_is_neither_read_nor_overwritten(people):
    harness.run("people.csv", label="fraud", method="logistic", **people)
    Path("run/bandit").mkdir()
    Path("run/bandit/summary.csv").write_text("mine\n1\n")
    assert "Segment bandits" not in harness.write_report("run").read_text()
    with pytest.raises(harness.InputError, match="not written by tabular-harness"):
        harness.bandit("people.csv", label="fraud", rounds=100, runs=2, out="run")
    assert [path.read_text() for path in Path("run/bandit").iterdir()] == ["mine\n1\n"]


@pytest.mark.parametrize("name", ["serialization", "llm-rl", "gcn-rl", "rdqn"])
def test_every_published_figure_belongs_to_a_result_of_its_experiment(name, tiny, tiny_bert):
    from harness.evaluation.verdicts import match_title
    from harness.running.grid import expand

    for part in Paper.load(name, None).about.parts:
        paper = Paper.load(name, part)
        cells = expand(paper.experiment({"model": tiny, "encoder": tiny_bert, "seeds": 1}))
        names = [
            {
                "method": c.method.name,
                "template": c.method.template,
                "model": c.method.model,
                "variant": c.variant,
            }
            for c in cells
        ]
        for by_title in paper.part.published.values():
            for title, figures in by_title.items():
                shots = [str(cells[index].shots) for index in match_title(names, title)]
                assert figures.keys() <= set(shots) and len(shots) == len(set(shots)), title
    assert len(PAPERS.all()) == 5


def test_reproduce_sets_the_papers_figures_beside_ours_and_lists_departures(frame, tiny):
    options = {"model": tiny, "shots": [0, 8], "seeds": 1, "test_rows": 8, "template": "list"}
    reproduction = harness.reproduce("serialization", data=frame, summary="kept", **options)
    table = reproduction.table.dropna(subset="published")
    published = table.set_index(["method", "shots"])["published"]
    assert published["llm", 0] == 0.475 and published["xgboost", 8] == 0.708 and len(published) == 5
    departures = " ".join(reproduction.departures)
    assert (
        f"model is {tiny}, in place of meta-llama" in departures and "has 2,000 rows" in departures
    )
    assert {path.name for path in Path("kept").iterdir()} == {
        "README.md",
        "roc_auc-by-shots.png",
    }
    Path("kept/README.md").rename("kept/README-2.md")
    Path("kept/README.md").write_text("Mine")
    harness.reproduce("serialization", data=frame, summary="kept", **options)
    assert Path("kept/README.md").read_text() == "Mine" and len(list(Path("kept").iterdir())) == 3


def test_reproduce_the_bandits():
    data = real_data("sparkov_all_frauds.csv")
    printed = cli("reproduce", "bandits", "--data", data, "--base-rate", 0.00386).stdout
    assert (
        re.search(r"regret +ucb1 +5\.0\d+ +35\d\d +2991", printed)
        and "base_rate is 0.00386" in printed
    )
