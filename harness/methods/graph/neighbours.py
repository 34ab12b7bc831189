"""What a row's neighbours in the graph are like, so that a tree can use the graph too."""

import numpy as np
import pandas as pd

from harness.data.table import Labels, Rows
from harness.data.task import Task
from harness.errors import InputError
from harness.methods.graph.links import SAMPLED, Graph, LinkSettings, SimilaritySpace
from harness.methods.step import Context, View
from harness.prompts.selection import informative_columns

_MOST_COLUMNS = 32
_ROWS_AT_ONCE = 65_536


class NeighbourAggregates(View):
    Settings = LinkSettings
    settings: LinkSettings
    uses_graph = True
    kept = ("space", "columns")

    def needs_history(self) -> bool:
        return True

    def reads_row_order(self) -> bool:
        return True

    def check(self, task: Task) -> None:
        if self.settings.edges == "none":
            raise InputError("Without edges there are no neighbours. Leave that view out.")
        self.settings.check(task)

    def fit(self, rows: Rows, labels: Labels, context: Context) -> Rows:
        self.space = SimilaritySpace.of(context.unlabelled, self.settings)
        points = Graph.of(context, self.space, self.settings, charge=True).points
        self.columns = np.arange(points.shape[1])
        if len(self.columns) > _MOST_COLUMNS:
            frame = pd.DataFrame(points[rows.index])
            self.columns = np.array(informative_columns(frame, labels, _MOST_COLUMNS))
            self.notes.append(f"neighbours' {_MOST_COLUMNS} most informative columns")
        self.notes += [SAMPLED] * bool(context.task.base_rate)
        return self.apply(rows, context)

    def apply(self, rows: Rows, context: Context) -> Rows:
        from harness.methods.graph.edges import aggregate

        assert context.history
        graph, ids = Graph.of(context, self.space, self.settings), rows.index.to_numpy()
        times, width = context.history.times, 4 + 2 * len(self.columns)
        times = np.arange(len(graph.points), dtype=np.float64) if times is None else times
        matrix = np.empty((len(ids), len(graph.relations), width), np.float32)
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            context.report(f"finding neighbours, {start:,} of {len(ids):,} rows")
            block = ids[start : start + _ROWS_AT_ONCE]
            for at, relation in enumerate(graph.relations):
                found = aggregate(graph.points, self.columns, times, block, relation(block))
                matrix[start : start + len(block), at] = found
        return pd.DataFrame(matrix.reshape(len(ids), -1), rows.index, copy=False)
