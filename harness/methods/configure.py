"""From a method's name and an experiment's options to the methods that they stand for."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from harness.config.experiment import Experiment
from harness.config.types import as_list
from harness.data.split import Count
from harness.data.task import Task
from harness.engines.backends import check_options_are_used
from harness.errors import InputError, suggest
from harness.files import validate
from harness.methods.method import Method, StepSpec
from harness.methods.registry import (
    LEARNERS,
    VIEWS,
    MethodName,
    StoredMethod,
    settings_owner,
    user_code,
)
from harness.methods.step import Step
from harness.methods.text.model import TextModel, TextModelSettings
from harness.methods.text.view import TextView
from harness.prompts.template import Template


def configure(experiment: Experiment) -> list[tuple[Method, Count]]:
    """Every combination of a method, its hyperparameters, a template and a shot count."""
    names = list(dict.fromkeys(map(MethodName.parse, experiment.method)))
    _check_settings_have_owners(experiment, names)
    names += _baselines(names)
    configured = [pair for name in names for pair in _combinations(name, experiment)]
    engines = {engine for method, _ in configured for engine in method.engines}
    if engines:
        check_options_are_used(experiment.engine, engines)
    return configured


def on_raw_features(method: Method) -> Method:
    """The same learner on the default view."""
    view = VIEWS["raw"]
    return Method(method.learner.name, method.learner, (StepSpec("raw", view, view.Settings()),))


def without_unused_templates(method: Method, task: Task) -> Method:
    """A view that embeds the task's text columns has no template for the results to name."""

    def trimmed(spec: StepSpec) -> StepSpec:
        is_unused = spec.source_class and not spec.build().model.uses_template(task)
        return replace(spec, template=None) if is_unused else spec

    return replace(method, views=tuple(map(trimmed, method.views)))


def shares_features_between_folds(method: Method) -> bool:
    """Whether its language models are all views that compute nothing again for another fold."""
    classes = [spec.step_class for spec in method.specs if spec.engine]
    return all(issubclass(step, TextView) and step.spans_folds for step in classes)


def with_built_in_methods_only(experiment: Experiment) -> Experiment:
    """Leave out the methods that need a user's code, and their settings."""
    methods = [name for name in experiment.method if StoredMethod(name).is_built_in]
    owners = {owner for name in methods for owner in MethodName.parse(name).settings_owners}
    settings = {key: experiment.set[key] for key in experiment.set if key.split(".")[0] in owners}
    return experiment.model_copy(update={"method": methods, "set": settings, "plugin": []})


def score_columns(methods: Iterable[str]) -> list[str]:
    """The columns that these methods enter as scores, which are then not features."""
    columns = (MethodName.parse(method).column for method in methods)
    return list(dict.fromkeys(filter(None, columns)))


def options_without_effect(methods: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each language model option that none of these methods takes, with the reason."""
    steps = {name for method in methods for name in MethodName.parse(method).settings_owners}
    text_models = _text_models()
    users = {"template": list(text_models), "engine": list(text_models)}
    for option in sorted({option for model in text_models.values() for option in model.shortcuts}):
        users[option] = [name for name, model in text_models.items() if option in model.shortcuts]
    for option, names in users.items():
        if steps.isdisjoint(names):
            yield option, f"no method that takes it is named ({', '.join(names)})"


def may_use_all_labels(experiment: Experiment) -> bool:
    """Whether any cell may train on all rows, as one does that searches them for its shots."""
    searches = "select" in _settings_grid(experiment, "llm", LEARNERS["llm"])
    return "all" in experiment.shots or searches


def reward_settings(methods: Iterable[str], review_cost: float | None) -> dict[str, list[Any]]:
    """The `--set` values that make the policies among these methods learn rewards in money."""
    learners = [MethodName.parse(method).learner for method in methods]
    policies = [name for name in learners if review_cost and LEARNERS[name].learns_from_rewards]
    return {f"{name}.review_cost": [review_cost] for name in policies}


def make_spec(
    name: str,
    step_class: type[Step],
    settings: Any,
    template: Template | None,
    engine_settings: dict[str, Any],
) -> StepSpec:
    code = user_code(step_class)
    spec = StepSpec(name, step_class, settings, shown=_changed(settings))
    if code:
        code.send_by_value()
        spec = replace(spec, code=code.identity)
    owner = settings_owner(step_class)
    if issubclass(owner, TextModel):
        engine = owner.choose_engine(settings, engine_settings)
        template = template or Template.load(owner.templates[0])
        spec = replace(spec, template=template, engine=engine, shown=spec.shown | engine.shown())
        if issubclass(step_class, TextView):
            shown = {key: spec.shown[key] for key in spec.shown if key not in step_class.fixed}
            return replace(spec, source_class=owner, shown=_prefixed(step_class.source, shown))
    return replace(spec, shown=_prefixed(name, spec.shown)) if name in VIEWS else spec


def _text_models() -> dict[str, type[Step]]:
    """The language models, by the names that `--set` uses."""
    models: dict[str, type[Step]] = {
        name: learner for name, learner in LEARNERS.items() if learner.reads_text
    }
    views = [view for view in VIEWS.values() if issubclass(view, TextView)]
    return models | {view.source: settings_owner(view) for view in views}


def _check_settings_have_owners(experiment: Experiment, names: list[MethodName]) -> None:
    owners = dict.fromkeys(owner for name in names for owner in name.settings_owners)
    for setting in experiment.set:
        owner, dot, _ = setting.partition(".")
        if not dot or owner not in owners:
            raise InputError(
                f"--set {setting} must begin with a method of this run and a dot, as in"
                f" --set llm.style=chat. {suggest(owner, owners)}"
            )


def _baselines(names: list[MethodName]) -> list[MethodName]:
    """A policy is compared with a tree ensemble on the same views, and with flagging nothing."""
    policy_views = [name.views for name in names if LEARNERS[name.learner].learns_from_rewards]
    if not policy_views:
        return []
    tree_views = [name.views for name in names if LEARNERS[name.learner].family == "trees"]
    trees = [MethodName("lightgbm", views) for views in policy_views if views not in tree_views]
    return [*trees, MethodName("pass-everything", ("raw",))]


def _combinations(name: MethodName, experiment: Experiment) -> Iterator[tuple[Method, Count]]:
    learner = LEARNERS[name.learner]
    owners = name.settings_owners
    template_names = experiment.template
    if issubclass(learner, TextModel):
        template_names = template_names or list(learner.templates)
    templates: list[Template | None] = [None]
    if template_names and any(owner.reads_text for owner in owners.values()):
        templates = [*_load_templates(template_names)]

    grids = [_all_settings(experiment, *owner) for owner in owners.items()]
    for combination, template in product(product(*grids), templates):
        settings = dict(zip(owners, combination, strict=True))
        views = tuple(_view_spec(view, settings, template, experiment) for view in name.views)
        for requested_shots in experiment.shots:
            adapted, shots = learner.adapt_to_shots(settings[name.learner], requested_shots)
            spec = make_spec(name.learner, learner, adapted, template, experiment.engine)
            yield Method(str(name), spec, views), shots


def _view_spec(
    name: str, settings: dict[str, Any], template: Template | None, experiment: Experiment
) -> StepSpec:
    view = VIEWS[name]
    if issubclass(view, TextView):
        return make_spec(name, view, view.adapt(settings[view.source]), template, experiment.engine)
    return make_spec(name, view, settings[name], None, {})


def _all_settings(experiment: Experiment, name: str, step_class: type[Step]) -> Iterator[Any]:
    grid = _settings_grid(experiment, name, step_class)
    for values in product(*grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        yield validate(step_class.Settings, chosen, f"The settings of {name}")


def _settings_grid(experiment: Experiment, name: str, step: type[Step]) -> dict[str, list[Any]]:
    """The values to try for each of a step's hyperparameters."""
    grid = {}
    for option, parameter in step.shortcuts.items():
        if (value := getattr(experiment, option)) is not None:
            grid[parameter] = as_list(value)
    for setting, values in experiment.set.items():
        owner, _, parameter = setting.partition(".")
        if owner == name:
            grid[parameter] = grid.get(parameter, []) + values
    return grid


def _changed(settings: Any) -> dict[str, Any]:
    """The settings that differ from the defaults. A preset stands for those that it changes."""
    preset: dict[str, Any] = settings.model_dump(include={"preset"}, exclude_defaults=True)
    defaults = type(settings).model_construct().model_dump()
    if preset:
        defaults = type(settings)(**preset).model_dump()
    # A language model's name has a column of its own in the results.
    has_model_column = isinstance(settings, TextModelSettings)
    values = settings.model_dump(exclude={"model"} if has_model_column else None)
    return preset | {
        name: value
        for name, value in values.items()
        if name not in defaults or value != defaults[name]
    }


def _prefixed(prefix: str, settings: dict[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in settings.items()}


def _load_templates(names: Iterable[str]) -> Iterable[Template]:
    templates: dict[str, Template] = {}
    for template in map(Template.load, names):
        if templates.setdefault(template.name, template).source != template.source:
            raise InputError(f"Two templates are named '{template.name}'. Rename {template.path}.")
    return templates.values()
