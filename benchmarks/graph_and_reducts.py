"""Time and peak memory of a whole graph and of five reducts, at full size.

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
from harness.methods.graph.links import Graph, LinkSettings, SimilaritySpace


def graph(rows=6_300_000):
    dataset = load_dataset(data=harness.simulate(rows))
    began, settings = time.perf_counter(), LinkSettings()
    built = Graph(
        dataset.folds[0].history,
        SimilaritySpace.of(dataset.table.features.iloc[dataset.split.train.rows()], settings),
        settings,
    )
    edges = [int((relation(np.arange(rows)) >= 0).sum()) for relation in built.relations]
    return began, f"{rows:,} nodes; edges in each relation: {edges}"


def reducts(rows=285_000):
    """In the card data's shape: 30 columns, and rare frauds that differ in some of them."""
    random = np.random.default_rng(0)
    labels = (random.random(rows) < 492 / 284_807).astype(np.int8)
    shifts = random.exponential(1, 30) * (random.random(30) < 0.6)
    matrix = random.standard_t(5, (rows, 30)) + np.outer(labels, shifts)
    began = time.perf_counter()
    table = DecisionTable(discretise(matrix.astype(np.float32), labels, 4), labels)
    sizes = [len(reduct) for reduct in table.reducts(5, seed=0)]
    return began, f"{rows:,} rows; reducts of {sizes} columns; a core of {len(table.core())}"


if __name__ == "__main__":
    began, found = {"graph": graph, "reducts": reducts}[sys.argv[1]](*map(int, sys.argv[2:]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{found}; {time.perf_counter() - began:.1f} s; the process peaked at {peak:.1f} GB")
