"""What `harness methods` says about the learners and views."""

import inspect

from harness.errors import InputError, suggest
from harness.methods.registry import LEARNERS, VIEWS, find_step, installed_names, settings_owner
from harness.methods.step import Step

Sections = dict[str, dict[str, str]]  # Under each heading, names with their descriptions.


def describe_all() -> Sections:
    sections = {
        "Learners, for -m LEARNER:": {name: _summary(step) for name, step in LEARNERS.items()},
        "Views (feature sets), for -m LEARNER:VIEW+VIEW:": {
            name: _summary(step) for name, step in VIEWS.items()
        },
    }
    if installed := installed_names():
        sections["From installed packages:"] = dict.fromkeys(installed, "")
    return sections


def describe_one(name: str) -> Sections:
    step = find_step(name)
    if step is None:
        raise InputError(
            f"There is no learner or view '{name}'. {suggest(name, [*LEARNERS, *VIEWS])}"
        )
    owner = settings_owner(step)
    owner_name = getattr(step, "source", name)
    parameters = {f"{owner_name}.{key}": text for key, text in owner.describe_settings().items()}
    heading = (
        "Hyperparameters, for --set NAME=VALUE:" if parameters else "It has no hyperparameters."
    )
    return {_summary(step): {}, heading: parameters}


def _summary(step: type[Step]) -> str:
    first_paragraph = inspect.cleandoc(step.__doc__ or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split())
