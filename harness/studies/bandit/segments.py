"""Divides rows into segments, the bandit's arms: by category and amount, by tree or by score."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.config.experiment import Experiment
from harness.data.history import Floats
from harness.data.split import class_weights
from harness.data.table import RowIds, Rows
from harness.errors import CellError, InputError, suggest
from harness.evaluation.stored import StoredCell
from harness.methods.features.raw import FIRST_DAY, as_numbers
from harness.prompts.cells import significant
from harness.running.dataset import Dataset
from harness.running.folder import writing
from harness.running.grid import only_cell
from harness.running.plan import Plan
from harness.running.runner import run_plan
from harness.running.sampling import CellRows

_MAX_ARMS = 1000
_MAX_TREE_ROWS = 200_000
_MAX_TREE_CATEGORIES = 16  # The tree sees only this many of a column's most frequent categories.

# A tree's feature is a column and one of its categories, or a numeric column and None.
_TreeFeatures = dict[tuple[str, str | None], NDArray[np.float64]]


def segment_by_category(dataset: Dataset, category: str | None, quantiles: int) -> pd.DataFrame:
    """Segment by category and amount. No label is used for that, so all labelled rows are kept."""
    features = dataset.mask.apply(dataset.table.features)
    rows = np.flatnonzero(dataset.table.labels >= 0)
    weights = _row_weights(dataset, rows)
    arms = _quantile_bins(dataset.amounts.to_numpy()[rows], weights, quantiles, "amount")
    choices = list(features.select_dtypes("category").columns)
    if category and category not in choices:
        raise InputError(
            f"There is no categorical column '{category}'. {suggest(category, choices)}"
        )
    defaults = dataset.task.segments
    candidates = (name for name in (defaults.category, *choices) if name in choices)
    column = category or next(candidates, None)
    if column:
        values = list(features[column].cat.categories)
        if column == defaults.category:
            values = [defaults.merge.get(value, value) for value in values]
        codes = features[column].cat.codes.to_numpy()[rows]
        if (codes < 0).any():
            values.append("missing")  # A missing value has the code -1, which selects this entry.
        merged_codes, names = pd.factorize(pd.Index(values))
        if len(names) * quantiles > _MAX_ARMS:
            raise InputError(
                f"'{column}' has {len(names):,} categories, which makes over {_MAX_ARMS:,} arms."
                " Name another column with --category, or use --arms tree."
            )
        arms = pd.Categorical.from_codes(
            merged_codes[codes] * len(arms.categories) + arms.codes,
            pd.Index([f"{name}, {amounts}" for name in names for amounts in arms.categories]),
        )
    return _segment_table(dataset, rows, weights, arms)


def segment_by_tree(dataset: Dataset, leaves: int) -> pd.DataFrame:
    """Segment the test rows by the leaves of a decision tree that is fitted on training rows."""
    from sklearn.tree import DecisionTreeClassifier

    train = dataset.split.train.sample(_MAX_TREE_ROWS).rows()
    test = dataset.split.test.rows()
    features = dataset.mask.apply(dataset.table.features)
    top_categories = {
        str(column): features[column].iloc[train].value_counts().index[:_MAX_TREE_CATEGORIES]
        for column in features.select_dtypes("category")
    }
    tree = DecisionTreeClassifier(
        max_leaf_nodes=leaves,
        min_samples_leaf=20,
        min_impurity_decrease=1e-7,
        class_weight="balanced",
        random_state=0,
    )
    train_features = _tree_features(features.iloc[train], top_categories)
    tree.fit(np.column_stack(list(train_features.values())), dataset.table.labels[train])

    nodes = tree.tree_
    feature_keys = list(train_features)
    rules: dict[int, list[str]] = {0: []}  # In the end, it holds the conditions of each leaf.
    for node in np.flatnonzero(nodes.feature >= 0).tolist():  # A parent precedes its children.
        column, category = feature_keys[nodes.feature[node]]
        left, right = _describe_split(features[column], category, nodes.threshold[node])
        conditions = rules.pop(node)
        rules[nodes.children_left[node]] = [*conditions, left]
        rules[nodes.children_right[node]] = [*conditions, right]
    names = {
        leaf: f"leaf {number}: {' and '.join(conditions) or 'all'}"
        for number, (leaf, conditions) in enumerate(rules.items(), 1)
    }

    test_features = _tree_features(features.iloc[test], top_categories)
    test_leaves = tree.apply(np.column_stack(list(test_features.values())))
    arms = pd.Categorical(test_leaves, list(names)).rename_categories(names)
    return _segment_table(dataset, test, _row_weights(dataset, test), arms)


def segment_by_score(
    experiment: Experiment, method: str, quantiles: int
) -> tuple[Dataset, pd.DataFrame]:
    """Segment a method's test rows by its score. It is run unless its scores are already stored."""
    experiment = experiment.model_copy(update={"method": [method]})
    cell = only_cell(experiment, method)
    plan = Plan(experiment, [cell])
    dataset = plan.dataset
    (record,) = plan.records
    dataset.amounts  # noqa: B018  # A task without amounts should fail before it is scored.
    with writing(dataset):
        run_plan(plan)
    if record.problem:
        raise CellError(f"{method} gave no scores: {record.note}")
    rows = CellRows(dataset, cell).test_sample().rows()
    scores = StoredCell(plan.store, record, dataset.record).rows()["score"][rows].to_numpy()
    weights = dataset.record.weights(record.test_rows)[dataset.table.labels[rows]]
    arms = _quantile_bins(scores, weights, quantiles, "score")
    return dataset, _segment_table(dataset, rows, weights, arms)


def _row_weights(dataset: Dataset, rows: RowIds) -> Floats:
    return np.array(class_weights(dataset.table))[dataset.table.labels[rows]]


def _segment_table(
    dataset: Dataset, rows: RowIds, weights: Floats, arms: pd.Categorical
) -> pd.DataFrame:
    columns = {
        "arm": arms,
        "label": dataset.table.labels[rows],
        "weight": weights,
        "amount": dataset.amounts.to_numpy()[rows],
    }
    return pd.DataFrame(columns, rows)


def _quantile_bins(values: Floats, weights: Floats, count: int, name: str) -> Any:
    """Cut the values into bins of equal weight. Ties stay together, which can leave a bin empty."""
    levels = np.linspace(0, 1, count + 1)
    edges = np.quantile(values, levels, weights=weights, method="inverted_cdf")
    texts = [significant(edge, 3, whole=True) for edge in edges]
    names = [
        f"{name} q{index + 1} ({texts[index]} to {texts[index + 1]})" for index in range(count)
    ]
    return pd.Categorical.from_codes(edges[1:-1].searchsorted(values), pd.Index(names))


def _tree_features(rows: Rows, top_categories: dict[str, pd.Index]) -> _TreeFeatures:
    """One-hot encode the most frequent categories, and convert the other columns to numbers."""
    features: _TreeFeatures = {}
    for column in map(str, rows):
        if column in top_categories:
            for category in top_categories[column]:
                features[column, category] = (rows[column] == category).to_numpy(float)
        else:
            features[column, None] = as_numbers(rows[column]).clip(-1e30, 1e30)
    return features


def _describe_split(values: pd.Series, category: str | None, threshold: float) -> tuple[str, str]:
    """Return the conditions of a split's left and right branches as text."""
    if category is not None:
        return f"{values.name} is not {category}", f"{values.name} is {category}"
    if not np.isfinite(threshold):
        return f"{values.name} is known", f"{values.name} is missing"
    text = significant(threshold, 3, whole=True)
    if pd.api.types.is_datetime64_any_dtype(values):
        text = f"{FIRST_DAY + pd.Timedelta(days=threshold):%Y-%m-%d %H:%M}"
    return f"{values.name} <= {text}", f"{values.name} > {text}"
