"""Every command and method, through the command line and the API, at two sizes.

The table is wide, has long text and many categories, and no default was chosen on it.
"""

import argparse
import contextlib
import io
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import harness
from benchmarks.measuring import measured, print_header, print_row, python
from harness.methods.registry import LEARNERS, VIEWS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OWN = {"label": "fraud", "time": "at", "folds": 1}
TEXT = {"model": MODEL, "template": "values", "columns": 4, "shots": 4}
BARE = {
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


def orders(count):
    """40 numbers, 10 columns of up to 2,000 categories, a memo of 40 words, and accounts."""
    random = np.random.default_rng(count)
    numbers = random.standard_t(4, (count, 40)).round(3)
    words = np.array([f"word{n}" for n in range(3000)])
    rows = pd.DataFrame(numbers).add_prefix("signal_")
    for at, size in enumerate(np.geomspace(3, 2000, 10).astype(int)):
        rows[f"kind_{at}"] = [f"sort {n}" for n in random.zipf(1.3, count) % size]
    risk = numbers[:, :3].sum(1) + numbers[:, 3] * numbers[:, 4] + random.logistic(size=count)
    return rows.assign(
        memo=[" ".join(own) for own in random.choice(words, (count, 40))],
        amount=random.lognormal(4, 1, count).round(2),
        customer_id=random.integers(count // 8, size=count),
        at=pd.Timestamp(2026, 1, 1) + pd.to_timedelta(random.integers(10**6, size=count), "s"),
        fraud=(risk > np.quantile(risk, 0.95)).astype(int),
    )


def cases(data, count, folder):
    """A name, command, API function, arguments and options. Later ones use earlier ones."""
    few = {"seeds": 1, "test_rows": count // 200}
    views = [f"lightgbm:raw+{view}" for view in VIEWS if view != "raw"]
    for method in [*(name for name in LEARNERS if name != "column"), "column:signal_0", *views]:
        slow = "llm" in method or "encoder" in method
        options = (
            OWN | {"method": method, "shots": "all", "seeds": 1} | (TEXT | few if slow else {})
        )
        if "encoder" in method:
            del options["model"]
        yield (
            f"`-m {method}`",
            "run",
            harness.run,
            [data],
            options | {"out": folder / method.replace(":", "-")},
        )
    run, model, prompts = (
        folder / "dqn",
        folder / "model",
        OWN | TEXT | few | {"out": folder / "prompts"},
    )
    yield (
        "`zero-shot`",
        "zero-shot",
        lambda *a, **o: harness.run(*a, method="llm", shots=0, **o),
        [data],
        {k: v for k, v in prompts.items() if k != "shots"},
    )
    yield "`few-shot`", "few-shot", harness.run, [data], prompts
    yield "`few-shot` again", "few-shot", harness.run, [data], prompts
    yield "`table`", "table", harness.load, [run], {}
    yield "`export`", "export", harness.export, [run], {}
    yield "`report`", "report", harness.write_report, [run], {}
    yield (
        "`fit`",
        "fit",
        harness.fit,
        [data],
        {"label": "fraud", "time": "at", "method": "lightgbm", "out": model},
    )
    yield "`predict`", "predict", harness.predict, [model, data], {}
    yield "`bandit`", "bandit", harness.bandit, [data], OWN | {"out": folder / "bandit"}
    yield (
        "`stream`",
        "stream",
        harness.stream,
        [data],
        OWN | {"method": "lightgbm", "seeds": 1, "out": folder / "stream"},
    )
    encoder = OWN | {key: TEXT[key] for key in ("template", "columns", "shots")}
    yield "`explain`", "explain", harness.explain, [data], encoder | {"out": folder / "encoder"}
    yield (
        "`template show`",
        "template show",
        harness.show_prompts,
        ["list", data],
        OWN | {"model": MODEL},
    )
    yield "`task show --reducts`", "task show --reducts", None, [data], OWN


def bare_seconds(name, data):
    """pandas reads the file, and the library fits with its own defaults and scores."""
    from importlib import import_module

    if (found := BARE.get(name.strip("`").removeprefix("-m "))) is None:
        return None
    make = getattr(import_module(found[0]), found[1])

    def work():
        rows = pd.read_csv(data).sort_values("at").drop(columns=["at", "customer_id"])
        labels, cut = rows.pop("fraud"), int(0.64 * len(rows))
        rows = rows.apply(lambda own: own if own.dtype.kind == "f" else own.factorize()[0])
        rows = (rows - rows.mean()) / rows.std()
        make(**found[2]).fit(rows[:cut], labels[:cut]).predict(rows[cut:])

    return measured(work)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2000, help="of the smaller input")
    parser.add_argument("--only", default="", help="words that a line's name must hold one of")
    parser.add_argument("--api", action="store_true", help="leave out the command line")
    asked = parser.parse_args()
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    sizes = asked.rows, 10 * asked.rows
    with tempfile.TemporaryDirectory() as name:
        root, lines = Path(name), []
        for count in sizes:
            orders(count).to_csv(data := root / f"{count}.csv", index=False)
            lines += [cases(data, count, root / f"{way}-{count}") for way in ("cli", "api")]
        print_header("", "command, s", "peak MB", "API, s", "bare library, s")
        for small_cli, small_api, large_cli, large_api in zip(*lines, strict=True):
            if not any(word in small_cli[0] for word in asked.only.split() or [""]):
                continue
            commands = [] if asked.api else [by_command(*own[1:]) for own in (small_cli, large_cli)]
            calls = [by_api(*own[2:]) for own in (small_api, large_api) if own[2]]
            bare = [bare_seconds(small_cli[0], root / f"{count}.csv") for count in sizes]
            columns = (
                [s for s, _ in commands],
                [round(m) for _, m in commands],
                calls,
                filter(None, bare),
            )
            print_row(
                small_cli[0],
                *(
                    " / ".join(f"{x:,}" if isinstance(x, int) else f"{x:.2f}" for x in own)
                    for own in columns
                ),
            )


def by_command(command, function, arguments, options):
    flags = [
        part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)
    ]
    return python("-m", "harness", *command.split(), *arguments, *flags)


def by_api(function, arguments, options):
    """In this process, so a library's import counts in the first line that needs it."""
    with contextlib.redirect_stderr(io.StringIO()):
        return measured(lambda: function(*arguments, **options))[1]


if __name__ == "__main__":
    main()
