"""The functions that train and score methods on a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from harness.api.keywords import TaskLike, read_keywords, takes, with_method_names
from harness.api.results import chosen_metrics, write_report
from harness.config.commands import (
    EnvironmentOptions,
    ExplainOptions,
    PromptOptions,
    ReproduceOptions,
    RunOptions,
)
from harness.config.studies import BanditOptions, StreamOptions
from harness.evaluation.result_rows import read_result_rows
from harness.evaluation.results import summarise
from harness.methods.plugins.loading import load_plugins
from harness.report.reproduction import (
    Reproduction,
    compare_bandit_with_paper,
    compare_run_with_paper,
    save_summary,
)
from harness.report.saving import save_bandit, save_stream
from harness.report.stream import StreamResults, summarise_stream
from harness.running.folder import writing
from harness.running.plan import Plan, open_plan
from harness.running.runner import log_plan, run_plan
from harness.running.unused import refuse, refuse_for_command, refuse_unused
from harness.studies.bandit.experiment import BanditResults, run_bandit
from harness.studies.environment import task_environment
from harness.studies.inspection import column_weights, exact_prompts
from harness.studies.papers import Paper
from harness.studies.stream.experiment import run_stream


@takes(RunOptions)
def run(task: TaskLike, **options: Any) -> pd.DataFrame:
    """Compare methods on the same training and test rows, and return the results.

    Scores are stored in a run folder, so a later call computes only those that are missing.
    `method` also takes your own scikit-learn classifiers, as `{"name": classifier}`.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    DataFrame
        A row for each method, shot count and metric. `value` is the mean over seeds, `low` and
        `high` are its 95% confidence interval, and `verdict` compares it with the best method.
        `attrs["out"]` is the run folder, and `attrs["failed"]` counts the cells that failed.
        With `dry_run`, there is a row for the work in each cell instead.

    Examples
    --------
    >>> rows = harness.simulate(20_000)
    >>> harness.run(rows, label="isFraud", method=["lightgbm", "logistic"], shots=[16, "all"])
    """
    experiment = read_keywords(RunOptions, task, options)
    metrics = chosen_metrics(experiment.metric)
    refuse_unused(experiment)
    with open_plan(experiment) as plan:
        if experiment.dry_run:
            log_plan(plan, plan.measure(exact=True))
            return plan.describe()
        return _run(plan, metrics)


def _run(plan: Plan, metrics: Sequence[str]) -> pd.DataFrame:
    with writing(plan.dataset):
        run_plan(plan)
        table = summarise(read_result_rows([plan.store.folder], plan.records), metrics)
    table.attrs["out"] = str(plan.store.folder)
    table.attrs["failed"] = sum(record.problem == "failed" for record in plan.records)
    return table


@takes(ReproduceOptions)
def reproduce(paper: str, **options: Any) -> Reproduction:
    """Run a paper's experiment, and compare its published figures with the new ones.

    The paper's own settings replace the defaults below.

    Parameters
    ----------
    paper : str
        One of "serialization", "llm-rl", "gcn-rl", "bandits" and "rdqn".

    Returns
    -------
    Reproduction
        `table` has the results with a column `published`, and `departures` lists the ways in
        which the run differs from the paper.

    Examples
    --------
    >>> harness.reproduce("rdqn", data="creditcard.csv").table
    """
    chosen = Paper.load(paper, options.get("part"))
    experiment = chosen.experiment(with_method_names(options))
    load_plugins(experiment.plugin)
    bandit_settings = chosen.part.bandit
    refuse_unused(experiment.with_given(options), [] if bandit_settings else None)
    if bandit_settings:
        results = run_bandit(experiment, bandit_settings)
        save_bandit(results)
        reproduction = compare_bandit_with_paper(chosen, experiment, results)
    else:
        with open_plan(experiment) as plan:
            reproduction = compare_run_with_paper(chosen, plan, _run(plan, chosen.part.metrics))
    write_report(reproduction.out)
    if experiment.summary:
        save_summary(reproduction, chosen, experiment.summary)
    return reproduction


@takes(BanditOptions)
def bandit(task: TaskLike, **options: Any) -> BanditResults:
    """Find the segments of a table that are worth investigating, with multi-armed bandits.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    BanditResults
        The DataFrames `summary`, `arms`, `rewards` and `regret`. They are also saved, with a
        plot, in the folder `out`.

    Examples
    --------
    >>> harness.bandit("simulated", arms="tree").arms
    """
    experiment = read_keywords(BanditOptions, task, options)
    refuse(experiment.without_effect(), experiment.model_fields_set)
    if experiment.arms_are_scores:
        refuse_unused(experiment, [experiment.arms])
    else:
        refuse_for_command(experiment, ("jobs", "ray", "test_rows", "shots", "train_rows", "set"))
        refuse_unused(experiment, [])
    results = run_bandit(experiment, experiment)
    save_bandit(results)
    return results


@takes(StreamOptions)
def stream(task: TaskLike, **options: Any) -> StreamResults:
    """Replay the test period in time order, to compare frozen, retrained and online methods.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label` and
        `time`. A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    StreamResults
        The DataFrames `summary`, `spans`, `trailing`, `periods` and `synthetic`. They are also
        saved, with a plot, in the folder `out`.

    Examples
    --------
    >>> harness.stream("simulated", method=["lightgbm", "linucb"], drift="sudden").summary
    """
    results = summarise_stream(run_stream(read_keywords(StreamOptions, task, options)))
    save_stream(results)
    return results


@takes(EnvironmentOptions)
def environment(task: TaskLike, **options: Any) -> Any:
    """Make a reinforcement learning environment from a task's training rows.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    gymnasium.Env, or with `batch` a Stable-Baselines3 VecEnv
        Each step shows one transaction. Action 0 passes it, and action 1 flags it.

    Examples
    --------
    >>> from stable_baselines3 import PPO
    >>> PPO("MlpPolicy", harness.environment("simulated")).learn(10_000)
    """
    return task_environment(read_keywords(EnvironmentOptions, task, options))


@takes(PromptOptions)
def show_prompts(template: str | Path, task: TaskLike, **options: Any) -> list[dict[str, Any]]:
    """Return the exact prompts that a run would give the LLM for some rows.

    Parameters
    ----------
    template : str or Path
        A template's name or file.
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    list of dict
        For each prompt: `row`, `prompt`, `token_ids`, `label_ids` and `shot_rows`.

    Examples
    --------
    >>> print(harness.show_prompts("markdown", "simulated", rows=[7])[0]["prompt"])
    """
    return exact_prompts(read_keywords(PromptOptions, task, options | {"template": template}))


@takes(ExplainOptions)
def explain(task: TaskLike, **options: Any) -> pd.DataFrame:
    """Show how much attention the fine-tuned encoder gave each column of some rows.

    It uses the encoder in the run folder, and fine-tunes one if that is not there.

    Parameters
    ----------
    task : str, Path or DataFrame
        A task's name or file, an experiment file, or a data file or DataFrame with `label`.
        A Polars frame or an Arrow table serves as a DataFrame.

    Returns
    -------
    DataFrame
        Each row's columns with their `value` and `weight`, the heaviest first, and the row's
        `score`, `probability` and `decision`.

    Examples
    --------
    >>> harness.explain("simulated", shots=64, rows=[45_000])
    """
    return column_weights(read_keywords(ExplainOptions, task, options))
