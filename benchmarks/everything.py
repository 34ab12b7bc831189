"""Time every command and method at two table sizes, through the command line and the API.

The table is wide and has long text and many categories. No default was tuned on it.
"""

import argparse
import contextlib
import io
import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import harness
from benchmarks.measuring import measure, measure_python, print_header, print_row
from harness.methods.registry import LEARNERS, VIEWS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TABLE_OPTIONS = {"label": "fraud", "time": "at", "folds": 1}
TEXT_OPTIONS = {"model": MODEL, "template": "values", "columns": 4, "shots": 4}
# The module, class and arguments of each method's classifier in its own library.
BARE_CLASSIFIERS = {
    "lightgbm": ("lightgbm", "LGBMClassifier", {"verbose": -1}),
    "xgboost": ("xgboost", "XGBClassifier", {}),
    "random-forest": ("sklearn.ensemble", "RandomForestClassifier", {"n_jobs": -1}),
    "logistic": ("sklearn.linear_model", "LogisticRegression", {}),
    "naive-bayes": ("sklearn.naive_bayes", "GaussianNB", {}),
    "knn": ("sklearn.neighbors", "KNeighborsClassifier", {}),
    "svm": ("sklearn.svm", "SVC", {}),
    "decision-tree": ("sklearn.tree", "DecisionTreeClassifier", {}),
    "mlp": ("sklearn.neural_network", "MLPClassifier", {}),
}


class Case(NamedTuple):
    """One row of the output: a command, and the API function that does the same."""

    name: str
    command: str
    function: Callable | None
    arguments: list
    options: dict


def make_table(count):
    """Return 40 numbers, 10 columns of up to 2,000 categories, a memo of 40 words, and accounts."""
    random = np.random.default_rng(count)
    numbers = random.standard_t(4, (count, 40)).round(3)
    vocabulary = np.array([f"word{n}" for n in range(3000)])
    rows = pd.DataFrame(numbers).add_prefix("signal_")
    for number, categories in enumerate(np.geomspace(3, 2000, 10).astype(int)):
        rows[f"kind_{number}"] = [f"sort {n}" for n in random.zipf(1.3, count) % categories]
    risk = numbers[:, :3].sum(1) + numbers[:, 3] * numbers[:, 4] + random.logistic(size=count)
    return rows.assign(
        memo=[" ".join(words) for words in random.choice(vocabulary, (count, 40))],
        amount=random.lognormal(4, 1, count).round(2),
        customer_id=random.integers(count // 8, size=count),
        at=pd.Timestamp(2026, 1, 1) + pd.to_timedelta(random.integers(10**6, size=count), "s"),
        fraud=(risk > np.quantile(risk, 0.95)).astype(int),
    )


def cases(data, count, folder):
    """Yield the cases in order, since later ones read the folders that earlier ones wrote."""
    text_options = TEXT_OPTIONS | {"seeds": 1, "test_rows": count // 200}
    learners = [name for name in LEARNERS if name != "column"]
    views = [f"lightgbm:raw+{view}" for view in VIEWS if view != "raw"]
    for method in [*learners, "column:signal_0", *views]:
        options = TABLE_OPTIONS | {"method": method, "shots": "all", "seeds": 1}
        options["out"] = folder / method.replace(":", "-")
        if "llm" in method or "encoder" in method:
            options |= text_options
        if "encoder" in method:
            del options["model"]
        yield Case(f"`-m {method}`", "run", harness.run, [data], options)

    few_shot = TABLE_OPTIONS | text_options | {"out": folder / "prompts"}
    zero_shot = {name: value for name, value in few_shot.items() if name != "shots"}
    run_zero_shot = partial(harness.run, method="llm", shots=0)
    yield Case("`zero-shot`", "zero-shot", run_zero_shot, [data], zero_shot)
    yield Case("`few-shot`", "few-shot", harness.run, [data], few_shot)
    yield Case("`few-shot` again", "few-shot", harness.run, [data], few_shot)

    run = folder / "dqn"
    yield Case("`table`", "table", harness.load, [run], {})
    yield Case("`export`", "export", harness.export, [run], {})
    yield Case("`report`", "report", harness.write_report, [run], {})

    model = folder / "model"
    options = {"label": "fraud", "time": "at", "method": "lightgbm", "out": model}
    yield Case("`fit`", "fit", harness.fit, [data], options)
    yield Case("`predict`", "predict", harness.predict, [model, data], {})

    options = TABLE_OPTIONS | {"out": folder / "bandit"}
    yield Case("`bandit`", "bandit", harness.bandit, [data], options)
    options = TABLE_OPTIONS | {"method": "lightgbm", "seeds": 1, "out": folder / "stream"}
    yield Case("`stream`", "stream", harness.stream, [data], options)
    options = TABLE_OPTIONS | TEXT_OPTIONS | {"out": folder / "encoder"}
    del options["model"]
    yield Case("`explain`", "explain", harness.explain, [data], options)
    options = TABLE_OPTIONS | {"model": MODEL}
    yield Case("`template show`", "template show", harness.show_prompts, ["list", data], options)
    yield Case("`task show --reducts`", "task show --reducts", None, [data], TABLE_OPTIONS)


def command_line(case):
    words = [*case.command.split(), *case.arguments]
    for name, value in case.options.items():
        words += [f"--{name.replace('_', '-')}", value]
    return words


def api_seconds(case):
    """It runs in this process, so a library's import counts in the first case that needs it."""
    with contextlib.redirect_stderr(io.StringIO()):
        _, seconds, _ = measure(lambda: case.function(*case.arguments, **case.options))
    return seconds


def bare_seconds(method, data):
    """Time reading the file with pandas, then fitting and scoring with the library's defaults."""
    module, class_name, arguments = BARE_CLASSIFIERS[method]
    classifier_class = getattr(import_module(module), class_name)

    def encode(column):
        return column if column.dtype.kind == "f" else column.factorize()[0]

    def work():
        rows = pd.read_csv(data).sort_values("at").drop(columns=["at", "customer_id"])
        labels = rows.pop("fraud")
        rows = rows.apply(encode)
        rows = (rows - rows.mean()) / rows.std()
        train_end = int(0.64 * len(rows))
        classifier = classifier_class(**arguments).fit(rows[:train_end], labels[:train_end])
        classifier.predict(rows[train_end:])

    _, seconds, _ = measure(work)
    return seconds


def format_seconds(timings):
    return " / ".join(f"{seconds:.2f}" for seconds in timings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="the size of the smaller table")
    parser.add_argument("--only", default="", help="run the cases named by one of these words")
    parser.add_argument("--api", action="store_true", help="leave out the command line")
    arguments = parser.parse_args()
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        files = {count: root / f"{count}.csv" for count in (arguments.rows, 10 * arguments.rows)}
        case_lists = []
        for count, data in files.items():
            make_table(count).to_csv(data, index=False)
            case_lists += [cases(data, count, root / f"{way}-{count}") for way in ("cli", "api")]

        print_header("", "command, s", "peak MB", "API, s", "bare library, s")
        words = arguments.only.split()
        for small_cli, small_api, large_cli, large_api in zip(*case_lists, strict=True):
            if words and not any(word in small_cli.name for word in words):
                continue
            commands = []
            if not arguments.api:
                for case in (small_cli, large_cli):
                    commands.append(measure_python("-m", "harness", *command_line(case)))
            calls = [api_seconds(case) for case in (small_api, large_api) if case.function]
            bare = []
            method = small_cli.options.get("method")
            if small_cli.command == "run" and method in BARE_CLASSIFIERS:
                bare = [bare_seconds(method, data) for data in files.values()]
            print_row(
                small_cli.name,
                format_seconds(seconds for seconds, _ in commands),
                " / ".join(f"{peak_mb:,.0f}" for _, peak_mb in commands),
                format_seconds(calls),
                format_seconds(bare),
            )


if __name__ == "__main__":
    main()
