"""Cutting the rows into arms: by category and amount, by a small tree, or by a method's score."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.experiment import Experiment
from harness.data.history import Floats
from harness.data.split import class_weights
from harness.data.table import RowIds, Rows
from harness.errors import CellError, InputError, suggest
from harness.evaluation.stored import Stored
from harness.methods.features.raw import FIRST_DAY, as_numbers
from harness.prompts.cells import significant
from harness.running.dataset import Dataset
from harness.running.folder import writing
from harness.running.grid import only_cell
from harness.running.plan import Plan
from harness.running.runner import run_plan
from harness.running.sampling import CellRows

_MOST_ARMS = 1000
_MOST_TREE_ROWS = 200_000


def by_category(dataset: Dataset, category: str | None, quantiles: int) -> pd.DataFrame:
    """Every labelled row, since no label shapes these arms."""
    features, rule = dataset.mask.apply(dataset.table.features), dataset.task.segments
    rows = np.flatnonzero(dataset.table.labels >= 0)
    weights = np.array(class_weights(dataset.table))[dataset.table.labels[rows]]
    arms = _quantiles(dataset.amounts.to_numpy()[rows], weights, quantiles, "amount")
    choices = list(features.select_dtypes("category").columns)
    if category and category not in choices:
        raise InputError(
            f"There is no column of categories '{category}'. {suggest(category, choices)}"
        )
    if key := category or next((key for key in (rule.category, *choices) if key in choices), None):
        words = features[key].cat.categories
        merged = [rule.merge.get(word, word) if key == rule.category else word for word in words]
        codes = features[key].cat.codes.to_numpy()[rows]
        recoded, names = pd.factorize(pd.Index([*merged, *["missing"] * bool((codes < 0).any())]))
        if len(names) * quantiles > _MOST_ARMS:
            raise InputError(
                f"'{key}' has {len(names):,} categories, which makes over {_MOST_ARMS:,} arms."
                " Name another column with --category, or use --arms tree."
            )
        arms = pd.Categorical.from_codes(
            recoded[codes] * len(arms.categories) + arms.codes,
            pd.Index([f"{name}, {part}" for name in names for part in arms.categories]),
        )
    return _segmented(dataset, rows, weights, arms)


def by_tree(dataset: Dataset, leaves: int) -> pd.DataFrame:
    """The test rows, in the leaves of a tree that was fitted on training rows."""
    from sklearn.tree import DecisionTreeClassifier

    train, test = dataset.split.train.sample(_MOST_TREE_ROWS).rows(), dataset.split.test.rows()
    features = dataset.mask.apply(dataset.table.features)
    common = {
        str(key): features[key].iloc[train].value_counts().index[:16]
        for key in features.select_dtypes("category")
    }
    tree = DecisionTreeClassifier(
        max_leaf_nodes=leaves,
        min_samples_leaf=20,
        min_impurity_decrease=1e-7,
        class_weight="balanced",
        random_state=0,
    )
    columns = _columns(features.iloc[train], common)
    nodes = tree.fit(np.column_stack(list(columns.values())), dataset.table.labels[train]).tree_
    rules: dict[int, list[str]] = {0: []}
    for node in np.flatnonzero(nodes.feature >= 0).tolist():  # parents come first
        key, word = list(columns)[nodes.feature[node]]
        below, above = _conditions(features[key], word, nodes.threshold[node])
        rules[nodes.children_left[node]] = [*rules[node], below]
        rules[nodes.children_right[node]] = [*rules.pop(node), above]
    reached = tree.apply(np.column_stack(list(_columns(features.iloc[test], common).values())))
    names = [
        f"leaf {at + 1}: {' and '.join(rule) or 'all'}" for at, rule in enumerate(rules.values())
    ]
    arms = pd.Categorical(reached, list(rules)).rename_categories(
        dict(zip(rules, names, strict=True))
    )
    weights = np.array(class_weights(dataset.table))[dataset.table.labels[test]]
    return _segmented(dataset, test, weights, arms)


def by_score(experiment: Experiment, method: str, quantiles: int) -> tuple[Dataset, pd.DataFrame]:
    """The test rows of that method's cell, which is run unless the folder has it."""
    experiment = experiment.model_copy(update={"method": [method]})
    cell = only_cell(experiment, method)
    plan = Plan(experiment, [cell])
    dataset = plan.dataset
    (entry,) = plan.records
    dataset.amounts  # noqa: B018  # A task without amounts should fail before it is scored.
    with writing(dataset):
        run_plan(plan)
    if entry.problem:
        raise CellError(f"{method} gave no scores: {entry.note}")
    rows = CellRows(dataset, cell).test_sample().rows()
    scores = Stored(plan.store, entry, dataset.record).rows()["score"][rows].to_numpy()
    weights = dataset.record.weights(entry.test_rows)[dataset.table.labels[rows]]
    return dataset, _segmented(
        dataset, rows, weights, _quantiles(scores, weights, quantiles, "score")
    )


def _segmented(
    dataset: Dataset, rows: RowIds, weights: Floats, arms: pd.Categorical
) -> pd.DataFrame:
    columns = {"arm": arms, "label": dataset.table.labels[rows], "weight": weights}
    return pd.DataFrame(columns | {"amount": dataset.amounts.to_numpy()[rows]}, rows)


def _quantiles(values: Floats, weights: Floats, count: int, name: str) -> Any:
    """Equal weight in each. Equal values stay together, which can leave one empty."""
    shares = np.linspace(0, 1, count + 1)
    cuts = np.quantile(values, shares, weights=weights, method="inverted_cdf")
    edges = [significant(cut, 3, whole=True) for cut in cuts]
    names = [f"{name} q{at + 1} ({edges[at]} to {edges[at + 1]})" for at in range(count)]
    return pd.Categorical.from_codes(cuts[1:-1].searchsorted(values), pd.Index(names))


def _columns(
    rows: Rows, common: dict[str, pd.Index]
) -> dict[tuple[str, str | None], NDArray[np.float64]]:
    columns: dict[tuple[str, str | None], NDArray[np.float64]] = {}
    for key in map(str, rows):
        if key in common:
            columns |= {(key, word): (rows[key] == word).to_numpy(float) for word in common[key]}
        else:
            columns[key, None] = as_numbers(rows[key]).clip(-1e30, 1e30)
    return columns


def _conditions(values: pd.Series, word: str | None, cut: float) -> tuple[str, str]:
    """What holds below a cut, and above it."""
    if word is not None:
        return f"{values.name} is not {word}", f"{values.name} is {word}"
    if not np.isfinite(cut):
        return f"{values.name} is known", f"{values.name} is missing"
    shown = significant(cut, 3, whole=True)
    if pd.api.types.is_datetime64_any_dtype(values):
        shown = f"{FIRST_DAY + pd.Timedelta(days=cut):%Y-%m-%d %H:%M}"
    return f"{values.name} <= {shown}", f"{values.name} > {shown}"
