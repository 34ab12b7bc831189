"""The rough-set reducts that `rdqn` would train on with seed 0, described for a reader."""

from harness.data.split import Count
from harness.methods.features.raw import ColumnEncoder
from harness.methods.features.rough_sets import DecisionTable, Reduct, discretise
from harness.methods.policies.rdqn import RdqnSettings
from harness.running.dataset import Dataset


def describe_reducts(dataset: Dataset, train_rows: Count | None) -> list[str]:
    settings = RdqnSettings()
    features = dataset.table.features
    train = dataset.split.train
    ids = train.sample(train_rows or "all").rows()
    labels = dataset.table.labels[ids]
    matrix = ColumnEncoder.of(features.iloc[train.rows()])(features.iloc[ids])
    table = DecisionTable(discretise(matrix.to_numpy(), labels, settings.bins), labels)
    lower, upper = table.approximations(table.columns, table.fraud)
    reducts = table.reducts(int(settings.reducts), seed=0)

    def names(columns: Reduct) -> str:
        return ", ".join(matrix.columns[list(columns)]) or "no column"

    return [
        f"With {settings.bins} bins for each column, {len(labels):,} training rows fall into"
        f" {table.classes(table.columns).max() + 1:,} indiscernibility classes.",
        f"Dependency: {table.dependency(table.columns):.4f}. The {labels.sum():,} frauds have a"
        f" lower approximation of {lower.sum():,} rows and an upper one of {upper.sum():,}.",
        f"Core: {names(table.core())}",
        *(f"Reduct {number}: {names(reduct)}" for number, reduct in enumerate(reducts, 1)),
    ]
