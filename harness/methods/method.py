"""A method with every choice made: its steps, their settings, templates and models."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from harness.data.split import Count
from harness.data.table import Rows
from harness.data.task import Task
from harness.engines.backends import EngineSpec
from harness.methods.plugins.code import CodeIdentity
from harness.methods.step import Learner, Step, View
from harness.methods.text.encoder import Encoder
from harness.methods.text.model import TextModel
from harness.prompts.template import Template


@dataclass(frozen=True, eq=False)
class StepSpec:
    """All that is needed to build one step, in any process."""

    name: str
    step_class: type[Step]
    settings: Any
    template: Template | None = None
    engine: EngineSpec | None = None
    # For a view of a language model: that model's class, whose settings these are.
    source_class: type[TextModel] | None = None
    code: CodeIdentity | None = None  # For a user's own step, as it was before any fit.
    shown: dict[str, Any] = field(default_factory=dict)  # The settings that are not the default.

    def build(self) -> Any:
        """Return a new, unfitted step."""
        step_class: Any = self.step_class
        if self.source_class:
            source = replace(self, step_class=self.source_class, source_class=None, code=None)
            step = step_class(source.build)
        elif self.engine:
            step = step_class(self.settings, self.template, self.engine)
        else:
            step = step_class(self.settings)
        if self.code:  # A subclass must not be served the cached work of its parent.
            step.cache_name = self.code.key
        return step

    def with_settings(self, changes: dict[str, Any]) -> StepSpec:
        return replace(self, settings=self.settings.model_copy(update=changes))


@dataclass(frozen=True, eq=False)
class Method:
    """Code outside this package asks a method what it needs and can do, and never what it is."""

    name: str  # As a results table shows it, such as `lightgbm:raw+chi2`.
    learner: StepSpec
    views: tuple[StepSpec, ...] = ()

    @property
    def specs(self) -> tuple[StepSpec, ...]:
        return self.learner, *self.views

    # What a results table calls it.

    @property
    def template(self) -> str | None:
        return _join(spec.template.name for spec in self.specs if spec.template)

    @property
    def model(self) -> str | None:
        return _join(spec.settings.model for spec in self.specs if spec.engine)

    @property
    def shown_settings(self) -> dict[str, Any]:
        return {name: value for spec in self.specs for name, value in spec.shown.items()}

    # What it needs.

    @property
    def engines(self) -> list[EngineSpec]:
        return [spec.engine for spec in self.specs if spec.engine]

    @property
    def first_engine(self) -> EngineSpec | None:
        return next(iter(self.engines), None)

    @property
    def reads_text(self) -> bool:
        return bool(self.engines)

    @property
    def score_columns(self) -> list[str]:
        """The columns with other systems' scores that it reads instead of the features."""
        return [self.name.partition(":")[2]] if self._learner.takes_column else []

    @property
    def needs_labels(self) -> bool:
        return self._learner.needs_labels

    @property
    def needs_amounts(self) -> bool:
        return self._learner.needs_amounts()

    @property
    def needs_history(self) -> bool:
        return any(step.needs_history() for step in self._steps)

    @property
    def learns_features(self) -> bool:
        """Whether its views learn from entities, categories and text.

        In a graph, a neighbour's out-of-fold features would carry a row's own label back to it.
        """
        return any(view.reads_private for view in self._views) and not self._learner.uses_graph

    @property
    def uses_graph(self) -> bool:
        return any(step.uses_graph for step in self._steps)

    @property
    def reads_row_order(self) -> bool:
        return any(step.reads_row_order() for step in self._steps)

    @property
    def is_isolated(self) -> bool:
        return self._learner.isolated

    def check(self, task: Task) -> None:
        """Raise an InputError if the task lacks what a step needs."""
        for step in self._steps:
            step.check(task)

    def check_explainable(self) -> None:
        """Raise an InputError if its encoder cannot say how much weight it gave each column."""
        assert isinstance(self._learner, Encoder)
        self._learner.check_explainable()

    def select(self, features: Rows, scores: Rows) -> Rows:
        """Return its input for the rows of `features`."""
        if self.score_columns:
            return scores[self.score_columns].reindex(features.index)
        return features

    # What it can do.

    @property
    def decides(self) -> bool:
        return self._learner.decides

    @property
    def learns_from_rewards(self) -> bool:
        return self._learner.learns_from_rewards

    @property
    def can_refit(self) -> bool:
        return self._learner.can_refit

    @property
    def can_cross_fit(self) -> bool:
        return self._learner.cross_fits and not self.is_slow

    @property
    def is_baseline(self) -> bool:
        return self._learner.is_baseline

    def uses_seed(self, shots: Count) -> bool:
        return bool(self.views) or self._learner.uses_seed(shots)

    def is_calibrated_at(self, shots: Count) -> bool:
        """Whether a run calibrates its scores at this shot count."""
        return not self.decides and (shots == "all" or self._learner.external_scale)

    # What it costs.

    @property
    def is_slow(self) -> bool:
        return any(step.slow for step in self._steps)

    @property
    def has_slow_view(self) -> bool:
        return any(view.slow for view in self._views)

    @property
    def has_unsupervised_slow_view(self) -> bool:
        """If so, cells with other shots and seeds can share that view's features."""
        return any(view.slow and not view.uses_labels for view in self._views)

    @property
    def is_fine_tuned(self) -> bool:
        return isinstance(self._learner, TextModel) and self._learner.fine_tunes

    @property
    def max_training_rows(self) -> Count:
        return _lowest(step.max_training_rows() for step in self._steps)

    @property
    def max_validation_rows(self) -> Count:
        return _lowest(step.max_validation_rows() for step in self._steps)

    def identity(self, task: Task) -> dict[str, Any]:
        """Everything in its steps that can change its scores, as JSON."""
        identity = {
            "method": [self.name, self._learner.version],
            "views": [view.version for view in self._views],
            "learner": self._learner.identity(task),
        }
        view_identities = [view.identity(task) for view in self._views]
        if any(view_identities):
            identity["view_settings"] = view_identities
        if code := [spec.code.key for spec in self.specs if spec.code]:
            identity["code"] = code
        return identity

    @cached_property
    def _steps(self) -> list[Step]:
        """Unfitted steps, which only answer the questions above."""
        return [spec.build() for spec in self.specs]

    @property
    def _learner(self) -> Learner:
        return cast(Learner, self._steps[0])

    @property
    def _views(self) -> list[View]:
        return cast(list[View], self._steps[1:])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_steps"}


def _join(names: Iterable[str]) -> str | None:
    return "+".join(dict.fromkeys(names)) or None


def _lowest(limits: Iterable[int | None]) -> Count:
    known = [limit for limit in limits if limit]
    return min(known) if known else "all"
