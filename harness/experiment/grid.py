"""A request, multiplied out into cells."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from harness.data.split import Count
from harness.engines.backends import EngineSpec, choose_engine
from harness.errors import InputError, suggest
from harness.experiment.request import Request
from harness.files import Strict, validate
from harness.methods.learners.llm import LlmSettings, PromptedLlm
from harness.methods.registry import LEARNERS, parse_method
from harness.methods.step import Learner
from harness.prompts.template import Template


@dataclass(frozen=True)
class Cell:
    method: str
    views: tuple[str, ...]
    variant: str
    shots: Count
    seed: int
    learner: Callable[[], Learner]  # a new, unfitted one
    template: str | None = None
    model: str | None = None
    engine: EngineSpec | None = None


def expand(request: Request) -> list[Cell]:
    methods = list(dict.fromkeys(map(parse_method, request.method)))
    learners = [learner for learner, _ in methods]
    for name in request.set:
        owner, dot, _ = name.partition(".")
        if not dot or owner not in learners:
            raise InputError(
                f"--set {name} must begin with a method of this run and a dot, as in"
                f" --set llm.style=chat. {suggest(owner, learners)}"
            )
    cells: dict[tuple[Any, ...], Cell] = {}
    for learner, views in methods:
        for settings in _settings(request, learner):
            if isinstance(settings, LlmSettings):
                made = _llm_cells(request, learner, settings)
            else:
                made = _matrix_cells(request, learner, views, settings)
            cells |= {(c.method, c.template, c.model, c.variant, c.shots, c.seed): c for c in made}
    return list(cells.values())


def _settings(request: Request, learner: str) -> Iterator[Strict]:
    grid = request.settings_for(learner)
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        yield validate(LEARNERS[learner].Settings, chosen, f"The settings of {learner}")


def _matrix_cells(
    request: Request, learner: str, views: tuple[str, ...], settings: Strict
) -> Iterator[Cell]:
    method = learner if views == ("raw",) else f"{learner}:{'+'.join(views)}"
    for shots, seed in product(request.shots, range(request.seeds)):
        variant = _variant(request, shots, settings.model_dump(exclude_defaults=True))
        yield Cell(method, views, variant, shots, seed, partial(LEARNERS[learner], settings))


def _llm_cells(request: Request, learner: str, settings: LlmSettings) -> Iterator[Cell]:
    templates = _templates(request.template)
    engine = choose_engine(
        settings.model, settings.backend, settings.dtype, settings.url, request.engine
    )
    for template, shots, seed in product(templates, request.shots, range(request.seeds)):
        own = settings
        if settings.select == "nearest" and isinstance(shots, int) and shots:
            # Searching the training rows by class uses every label, however few are shown.
            own, shots = settings.model_copy(update={"examples": shots}), "all"
        changed = own.model_dump(exclude_defaults=True, exclude={"model"})
        if engine.backend != "server":
            changed |= json.loads(engine.options)
        make = partial(PromptedLlm, own, template, engine)
        variant = _variant(request, shots, changed)
        yield Cell(learner, (), variant, shots, seed, make, template.name, settings.model, engine)


def _templates(names: list[str]) -> list[Template]:
    templates: dict[str, Template] = {}
    for template in map(Template.load, names):
        if templates.setdefault(template.name, template).source != template.source:
            raise InputError(f"Two templates are named '{template.name}'. Rename {template.path}.")
    return list(templates.values())


def _variant(request: Request, shots: Count, changed: dict[str, Any]) -> str:
    if shots == "all" and request.train_rows != "all":
        changed = changed | {"train_rows": request.train_rows}
    return " ".join(
        f"{name}={','.join(value) if isinstance(value, tuple) else value}"
        for name, value in sorted(changed.items())
    )
