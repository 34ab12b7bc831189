"""A request, multiplied out into cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

from harness.data.split import Count
from harness.engines.backends import EngineSpec, check_options_are_used
from harness.errors import InputError, suggest
from harness.files import validate
from harness.methods.policies.policy import Policy
from harness.methods.registry import LEARNERS, STEPS, VIEWS, parse_method
from harness.methods.step import Learner, Step, View
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView
from harness.prompts.template import Template
from harness.running.experiment import TREES, Experiment

_LARGEST_SEED = 2**31 - 1
Method = tuple[str, tuple[str, ...]]  # a learner and its views


@dataclass(frozen=True)
class Choice:
    """A step with everything decided, and what a table calls it."""

    new: Callable[[], Any]  # an unfitted one
    changed: dict[str, Any] = field(default_factory=dict)  # settings that are not the default
    template: str | None = None
    model: str | None = None
    engine: EngineSpec | None = None


@dataclass(frozen=True)
class Cell:
    method: str
    steps: tuple[Choice, ...]  # the learner, then its views
    shots: Count
    seed: int
    asked_rows: Count | None  # --train-rows
    fold: int = 0

    def learner(self) -> Learner:
        learner: Learner = self.steps[0].new()
        return learner

    def views(self) -> list[View]:
        return [choice.new() for choice in self.steps[1:]]

    def unfitted(self) -> list[Step]:
        return [choice.new() for choice in self.steps]

    @property
    def template(self) -> str | None:
        return _joined(choice.template for choice in self.steps)

    @property
    def model(self) -> str | None:
        return _joined(choice.model for choice in self.steps)

    @property
    def engine(self) -> EngineSpec | None:
        return next((choice.engine for choice in self.steps if choice.engine), None)

    @property
    def column(self) -> str | None:
        """For a method that is another system's score."""
        learner, _, name = self.method.partition(":")
        return name if learner == "column" else None

    @property
    def needs_history(self) -> bool:
        return any(step.needs_history() for step in self.unfitted())

    @property
    def train_rows(self) -> Count:
        return self.asked_rows or self._default_rows()

    @property
    def validation_rows(self) -> Count:
        limits = list(filter(None, (step.most_validation_rows() for step in self.unfitted())))
        return min(limits) if limits else "all"

    @property
    def variant(self) -> str:
        changed = {name: value for choice in self.steps for name, value in choice.changed.items()}
        if self.shots == "all" and self.train_rows != self._default_rows():
            changed["train_rows"] = self.train_rows
        return " ".join(
            f"{name}={','.join(value) if isinstance(value, tuple) else value}"
            for name, value in sorted(changed.items())
        )

    def _default_rows(self) -> Count:
        limits = list(filter(None, (step.most_training_rows() for step in self.unfitted())))
        return min(limits) if limits else "all"


def expand(request: Experiment) -> list[Cell]:
    methods = list(dict.fromkeys(map(parse_method, request.method)))
    owners = [owner for learner, views in methods for owner in _owners(learner, views)]
    for name in request.set:
        owner, dot, _ = name.partition(".")
        if not dot or owner not in owners:
            raise InputError(
                f"--set {name} must begin with a method of this run and a dot, as in"
                f" --set llm.style=chat. {suggest(owner, dict.fromkeys(owners))}"
            )
    methods += _yardsticks(methods)
    cells = [cell for method in methods for cell in _cells(request, *method)]
    if specs := {step.engine for cell in cells for step in cell.steps if step.engine}:
        check_options_are_used(request.engine, specs)
    return _distinct(cells)


def only_cell(request: Experiment, method: str, seed: int) -> Cell:
    if not isinstance(seed, Integral) or not 0 <= seed <= _LARGEST_SEED:
        raise InputError(f"--seed must be a whole number from 0 to {_LARGEST_SEED:,} (got {seed}).")
    cells = expand(request.model_copy(update={"method": [method], "seeds": 1}))
    cells = [replace(cell, seed=int(seed)) for cell in cells if cell.method == cells[0].method]
    if len(cells := [c for c in cells if request.template or c.template == cells[0].template]) > 1:
        raise InputError(
            "Give one shot count, one template, one model and one value of each setting."
        )
    return cells[0]


def with_twins(cells: list[Cell], training_rows: int) -> list[Cell]:
    """Beside a learner on a slow view at `all`, the same learner on the same rows' own columns."""
    twinned = []
    for cell in cells:
        twinned.append(cell)
        if cell.shots == "all" and any(view.slow for view in cell.views()):
            sampled = cell.train_rows != "all" and cell.train_rows < training_rows
            twin = replace(
                cell,
                method=cell.method.partition(":")[0],
                steps=(cell.steps[0], Choice(VIEWS["raw"])),
                asked_rows=cell.train_rows if sampled else cell.asked_rows,
            )
            twinned.append(twin)
    return _distinct(twinned)


def _distinct(cells: list[Cell]) -> list[Cell]:
    named = {(c.method, c.template, c.model, c.variant, c.shots, c.seed): c for c in cells}
    return list(named.values())


def _yardsticks(methods: list[Method]) -> list[Method]:
    """Beside a policy stand a tree on the same views, and doing nothing."""
    played = [views for learner, views in methods if issubclass(LEARNERS[learner], Policy)]
    covered = [views for learner, views in methods if learner in TREES]
    trees = [("lightgbm", views) for views in played if views not in covered]
    return [*trees, ("pass-everything", ("raw",))] if played else []


def steps_of(method: str) -> list[str]:
    return _owners(*parse_method(method))


def _owners(learner: str, views: tuple[str, ...]) -> list[str]:
    """The steps whose settings a method takes."""
    if learner == "column":
        return []
    return list(dict.fromkeys([learner, *(getattr(VIEWS[v], "source", v) for v in views)]))


def _cells(request: Experiment, learner: str, views: tuple[str, ...]) -> Iterator[Cell]:
    if learner == "column":
        for shots, seed in product(request.shots, range(request.seeds)):
            yield Cell(f"column:{views[0]}", (Choice(LEARNERS[learner]),), shots, seed, None)
        return
    method = learner if views in ((), ("raw",)) else f"{learner}:{'+'.join(views)}"
    owners, kind = _owners(learner, views), LEARNERS[learner]
    reads_text = any(issubclass(STEPS[owner], TextModel) for owner in owners)
    names = request.template or (kind.templates if issubclass(kind, TextModel) else ())
    templates = _templates(names) if reads_text and names else [None]
    grid = product(*(_settings(request, owner) for owner in owners))
    for chosen, template, shots in product(grid, templates, request.shots):
        settings = dict(zip(owners, chosen, strict=True))
        own = settings[learner]
        if getattr(own, "select", "") == "nearest" and isinstance(shots, int) and shots:
            # Searching the training rows by class uses every label, however few are shown.
            own, shots = own.model_copy(update={"examples": shots}), "all"
        steps = [_learner(request, learner, own, template)]
        steps += [_view(request, view, settings, template) for view in views]
        for seed in range(request.seeds):
            yield Cell(method, tuple(steps), shots, seed, request.train_rows)


def _settings(request: Experiment, owner: str) -> Iterator[Any]:
    grid = request.settings_for(owner)
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        yield validate(STEPS[owner].Settings, chosen, f"The settings of {owner}")


def _learner(request: Experiment, name: str, settings: Any, template: Template | None) -> Choice:
    kind, changed = LEARNERS[name], _changed(settings)
    if not issubclass(kind, TextModel):
        return Choice(partial(kind, settings), changed)
    template = template or Template.load(kind.templates[0])
    engine = kind.choose_engine(settings, request.engine)
    changed |= engine.shown()
    new = partial(kind, settings, template, engine)
    return Choice(new, changed, template.name, settings.model, engine)


def _view(
    request: Experiment, name: str, settings: dict[str, Any], template: Template | None
) -> Choice:
    kind = VIEWS[name]
    if not issubclass(kind, TextView):
        own = _changed(settings[name])
        return Choice(partial(kind, settings[name]), {f"{name}.{k}": v for k, v in own.items()})
    reader = _learner(request, kind.source, kind.adapt(settings[kind.source]), template)
    changed = {f"{kind.source}.{k}": v for k, v in reader.changed.items() if k not in kind.fixed}
    return replace(reader, new=partial(kind, reader.new), changed=changed)


def _changed(settings: Any) -> dict[str, Any]:
    """A preset stands for the settings that it makes."""
    preset: dict[str, Any] = settings.model_dump(include={"preset"}, exclude_defaults=True)
    usual = type(settings)(**preset).model_dump()
    own = settings.model_dump(exclude={"model"})
    return preset | {name: value for name, value in own.items() if value != usual[name]}


def _templates(names: Any) -> list[Any]:
    templates: dict[str, Template] = {}
    for template in map(Template.load, names):
        if templates.setdefault(template.name, template).source != template.source:
            raise InputError(f"Two templates are named '{template.name}'. Rename {template.path}.")
    return list(templates.values())


def _joined(names: Iterator[str | None]) -> str | None:
    return "+".join(dict.fromkeys(filter(None, names))) or None
