"""The reducts that `rdqn` would train on with seed 0, for people to read."""

from harness.methods.features.raw import ColumnEncoder
from harness.methods.features.rough_sets import DecisionTable, Reduct, discretise
from harness.methods.policies.rdqn import RdqnSettings
from harness.running.dataset import Dataset


def describe_reducts(bench: Dataset) -> list[str]:
    settings = RdqnSettings()
    ids = bench.split.train.sample(bench.request.train_rows or "all").rows()
    rows, labels = bench.table.features.iloc[ids], bench.table.labels[ids]
    matrix = ColumnEncoder.of(bench.folds[0].unlabelled)(rows)
    table = DecisionTable(discretise(matrix.to_numpy(), labels, settings.bins), labels)
    lower, upper = table.approximations(table.columns, table.fraud)

    def named(columns: Reduct) -> str:
        return ", ".join(matrix.columns[list(columns)]) or "no column"

    return [
        f"In {settings.bins} bins a column, {len(labels):,} training rows fall into"
        f" {table.classes(table.columns).max() + 1:,} indiscernibility classes.",
        f"Dependency: {table.dependency(table.columns):.4f}. The {labels.sum():,} frauds have a"
        f" lower approximation of {lower.sum():,} rows and an upper one of {upper.sum():,}.",
        f"Core: {named(table.core())}",
        *(
            f"Reduct {at}: {named(reduct)}"
            for at, reduct in enumerate(table.reducts(int(settings.reducts), seed=0), 1)
        ),
    ]
