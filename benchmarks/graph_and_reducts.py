"""Measure the time and peak memory of building a whole graph, or five rough-set reducts.

python -m benchmarks.graph_and_reducts graph [ROWS]
python -m benchmarks.graph_and_reducts reducts [ROWS]
"""

import resource
import sys
import time

import numpy as np

import harness
from benchmarks.cases import load_dataset
from harness.methods.features.rough_sets import DecisionTable, discretise
from harness.methods.graph.links import Graph, GraphSettings, SimilaritySpace


def graph(rows=6_300_000):
    """Find every edge of a simulated table. Return the seconds, and a summary."""
    dataset = load_dataset(data=harness.simulate(rows))
    started = time.perf_counter()
    settings = GraphSettings()
    history = dataset.folds[0].history
    space = SimilaritySpace.of(dataset.table.features.iloc[dataset.split.train.rows()], settings)
    relations = Graph(history, space, settings).relations
    edges = [int((relation(np.arange(rows)) >= 0).sum()) for relation in relations]
    return time.perf_counter() - started, f"{rows:,} nodes; edges in each relation: {edges}"


def reducts(rows=285_000):
    """Find five reducts and the core. Return the seconds, and a summary.

    The table is shaped like the credit card data: 30 columns, and rare frauds that differ in some.
    """
    random = np.random.default_rng(0)
    labels = (random.random(rows) < 492 / 284_807).astype(np.int8)
    shifts = random.exponential(1, 30) * (random.random(30) < 0.6)
    matrix = random.standard_t(5, (rows, 30)) + np.outer(labels, shifts)
    started = time.perf_counter()
    table = DecisionTable(discretise(matrix.astype(np.float32), labels, 4), labels)
    sizes = [len(reduct) for reduct in table.reducts(5, seed=0)]
    summary = f"{rows:,} rows; reducts of {sizes} columns; a core of {len(table.core())}"
    return time.perf_counter() - started, summary


if __name__ == "__main__":
    benchmark = {"graph": graph, "reducts": reducts}[sys.argv[1]]
    seconds, summary = benchmark(*map(int, sys.argv[2:]))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{summary}; {seconds:.1f} s; the process peaked at {peak_gb:.1f} GB")
