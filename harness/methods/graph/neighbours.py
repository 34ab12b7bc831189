"""Neighbour aggregates as features, so that any learner can use the graph."""

import numpy as np
import pandas as pd

from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.errors import InputError
from harness.methods.graph.links import DOWNSAMPLED_NOTE, Graph, GraphSettings, SimilaritySpace
from harness.methods.step import Context, View
from harness.prompts.selection import informative_columns

_MAX_COLUMNS = 32
_ROWS_AT_ONCE = 65_536


class NeighbourAggregates(View):
    """Features that summarise a row's neighbours: related earlier rows."""

    Settings = GraphSettings
    settings: GraphSettings
    uses_graph = True
    kept = ("space", "columns")

    def needs_history(self) -> bool:
        return True

    def reads_row_order(self) -> bool:
        return True

    def check(self, task: Task) -> None:
        if self.settings.edges == "none":
            raise InputError(
                "With neighbours.edges=none, no row has neighbours. Leave out the neighbours view."
            )
        self.settings.check(task)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.space = SimilaritySpace.of(context.unlabelled, self.settings)
        points = Graph.of(context, self.space, self.settings, count_build_time=True).points
        self.columns = np.arange(points.shape[1])
        if len(self.columns) > _MAX_COLUMNS:
            frame = pd.DataFrame(points[rows.index])
            self.columns = np.array(informative_columns(frame, labels, _MAX_COLUMNS))
            self.notes.append(f"neighbour features use the {_MAX_COLUMNS} most informative columns")
        if context.task.base_rate:
            self.notes.append(DOWNSAMPLED_NOTE)
        return self.apply(rows, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        from harness.methods.graph.edges import aggregate

        assert context.history
        graph = Graph.of(context, self.space, self.settings)
        ids = rows.index.to_numpy()
        times = context.history.times
        if times is None:  # Ages are then measured in rows.
            times = np.arange(len(graph.points), dtype=np.float64)
        width = 4 + 2 * len(self.columns)
        matrix = np.empty((len(ids), len(graph.relations), width), np.float32)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            context.report(f"finding neighbours, {start:,} of {len(ids):,} rows")
            block = ids[start : start + _ROWS_AT_ONCE]
            for index, relation in enumerate(graph.relations):
                features = aggregate(graph.points, self.columns, times, block, relation(block))
                matrix[start : start + len(block), index] = features
        return pd.DataFrame(matrix.reshape(len(ids), -1), rows.index, copy=False)
