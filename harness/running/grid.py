"""An experiment, multiplied out into cells."""

from dataclasses import dataclass, replace

from harness.config.commands import SingleFitOptions
from harness.config.experiment import Experiment
from harness.data.split import Count
from harness.data.task import Task
from harness.errors import InputError
from harness.methods.configure import configure, on_raw_features, without_unused_templates
from harness.methods.method import Method


@dataclass(frozen=True)
class Cell:
    """One method at one shot count and one seed. With cross-validation, each fold has a copy."""

    method: Method
    shots: Count
    seed: int
    given_train_rows: Count | None = None  # The value of --train-rows.
    given_test_rows: Count | None = None  # The value of --test-rows.
    has_default_shots: bool = False
    fold: int = 0

    @property
    def train_rows(self) -> Count:
        """The limit on its training rows at `--shots all`."""
        return self.given_train_rows or self.method.max_training_rows

    @property
    def variant(self) -> str:
        """Its settings that differ from the defaults, as a results table shows them."""
        settings = self.method.shown_settings
        if self.shots == "all" and self.train_rows != self.method.max_training_rows:
            settings["train_rows"] = self.train_rows
        return " ".join(
            f"{name}={','.join(map(str, value)) if isinstance(value, tuple) else value}"
            for name, value in sorted(settings.items())
        )

    def in_fold(self, fold: int) -> Cell:
        return replace(self, fold=fold)


def expand(experiment: Experiment) -> list[Cell]:
    cells = [
        Cell(
            method,
            shots,
            seed,
            # Another system's scores are not trained, so there is nothing to limit.
            given_train_rows=None if method.score_columns else experiment.train_rows,
            given_test_rows=experiment.test_rows,
            has_default_shots="shots" not in experiment.model_fields_set,
        )
        for method, shots in configure(experiment)
        for seed in range(experiment.seeds)
    ]
    return _distinct(cells)


def only_cell(experiment: Experiment, method: str) -> Cell:
    """The one cell of a command that fits a single method, with its first default template."""
    cells = expand(experiment.model_copy(update={"method": [method], "seeds": 1}))
    first = cells[0].method
    cells = [cell for cell in cells if cell.method.name == first.name]  # Without any baselines.
    if not experiment.template:
        cells = [cell for cell in cells if cell.method.template == first.template]
    if len(cells) > 1:
        raise InputError(
            "Give one shot count, one template, one model and one value of each setting."
        )
    seed = experiment.seed if isinstance(experiment, SingleFitOptions) else 0
    return replace(cells[0], seed=seed, has_default_shots=False)


def for_task(cells: list[Cell], task: Task) -> list[Cell]:
    """Merge the cells that differ only in a template which this task's table does not need."""
    methods = {cell.method for cell in cells}
    trimmed = {method: without_unused_templates(method, task) for method in methods}
    return _distinct([replace(cell, method=trimmed[cell.method]) for cell in cells])


def with_raw_baselines(cells: list[Cell], training_rows: int) -> list[Cell]:
    """After a learner on a slow view at `all`, add that learner on the raw features.

    It gets the same sample of the training rows, so that the two differ only in the view.
    """
    extended = []
    for cell in cells:
        extended.append(cell)
        if cell.shots == "all" and cell.method.has_slow_view:
            is_sampled = cell.train_rows != "all" and cell.train_rows < training_rows
            train_rows = cell.train_rows if is_sampled else cell.given_train_rows
            baseline = on_raw_features(cell.method)
            extended.append(replace(cell, method=baseline, given_train_rows=train_rows))
    return _distinct(extended)


def _distinct(cells: list[Cell]) -> list[Cell]:
    def names(cell: Cell) -> tuple[object, ...]:
        method = cell.method
        return method.name, method.template, method.model, cell.variant, cell.shots, cell.seed

    return list({names(cell): cell for cell in cells}.values())
