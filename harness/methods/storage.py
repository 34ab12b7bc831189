"""A pipeline's steps as a saved model holds them. docs/models.md describes the format."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from harness.errors import InputError, failure_reason
from harness.files import validate
from harness.methods.configure import make_spec
from harness.methods.features.raw import ColumnEncoder
from harness.methods.features.scaling import FeatureScaler, MatrixScaler
from harness.methods.graph.links import SimilaritySpace
from harness.methods.method import Method, StepSpec
from harness.methods.plugins.estimator import EstimatorLearner
from harness.methods.plugins.trust import with_trust_in
from harness.methods.registry import find_step, settings_owner, user_code
from harness.methods.step import Context, LabelledRows, Learner, Step, all_scores
from harness.methods.text.view import TextView
from harness.progress import logger
from harness.prompts.cells import ColumnFacts
from harness.prompts.template import RENDERING_VERSION, Template
from harness.store.disk import reading
from harness.store.records import FitRecord
from harness.store.state import Files, StateCodec

IF_DAMAGED = "Copy the model again, or fit it again."

# These names are part of the format, whatever the classes are called.
_CODEC = StateCodec(
    {
        "ColumnFacts": ColumnFacts,
        "Encoding": ColumnEncoder,
        "Observer": FeatureScaler,
        "Scaler": MatrixScaler,
        "Space": SimilaritySpace,
    }
)
# Where rows are sent is for the model's user to decide, and not for its files.
_NOT_SAVED = {"backend", "url"}
_ROWS_TO_CHECK = 200


class StepManifest(BaseModel):
    name: str
    version: int
    settings: dict[str, Any]  # All of them, since defaults may change.
    template: str | None = None
    rendering_version: int = 1  # The version of the rules that turn the template into prompts.
    # For a user's own step, what its files hold:
    # - "scikit-learn": an estimator that needs no other code;
    # - "state": what the user's code needs to score;
    # - "training rows": what the user's code is fitted on again, since its state cannot be saved.
    holds: Literal["scikit-learn", "state", "training rows"] | None = None
    code: str | None = None  # The fingerprint of the user's code.

    def find_class(self, place: Path) -> type[Step]:
        """Look the step up by its name. A model's files never say what to import."""
        if self.holds == "scikit-learn":
            return EstimatorLearner
        step_class = find_step(self.name)
        code = user_code(step_class) if step_class else None
        if self.holds and not code:
            raise InputError(
                f"{place} was fitted with '{self.name}', which is not built in. Name the file that"
                " registers it with --plugin FILE.py, or call harness.register before loading."
            )
        if step_class is None or self.version > step_class.version:
            raise InputError(
                f"{place} needs version {self.version} of '{self.name}', which is not installed."
                " Upgrade tabular-harness, or use the version that fitted it."
            )
        if code and self.code and code.identity.fingerprint != self.code:
            logger.warning(
                f"The code, parameters or libraries of '{self.name}' have changed since {place} was"
                " fitted, so its scores may have changed too. Fit it again."
            )
        return step_class


@dataclass(frozen=True)
class SavedStep:
    manifest: StepManifest
    step_class: type[Step]
    files: Files

    @property
    def template(self) -> Template | None:
        source = self.manifest.template
        return None if source is None else Template(Path("the model's template"), source)

    def spec(self, overrides: dict[str, Any]) -> StepSpec:
        """`overrides` may hold `engine`, and settings that say where a language model runs."""
        name = self.manifest.name
        owner = settings_owner(self.step_class)
        if issubclass(self.step_class, TextView):
            overrides = overrides | self.step_class.fixed
            if "backend" in self.step_class.fixed:
                overrides["url"] = None
        values = {
            key: value for key, value in self.manifest.settings.items() if key not in _NOT_SAVED
        }
        if owner.reads_text:
            known = overrides.keys() & owner.Settings.model_fields.keys()
            values |= {key: overrides[key] for key in known}
        if values.get("url"):
            values["dtype"] = "auto"
        settings = validate(owner.Settings, values, f"The settings of {name}")
        engine_settings = overrides.get("engine", {})
        return make_spec(name, self.step_class, settings, self.template, engine_settings)


@dataclass(frozen=True)
class SavedPipeline:
    method_name: str
    steps: list[SavedStep]  # The learner, and then its views.
    record: FitRecord
    masked: dict[str, str]  # The columns that a prompt shows as one word.
    place: Path = Path("The model")

    def method(self, overrides: dict[str, Any]) -> Method:
        specs = []
        for number, step in enumerate(self.steps):
            with self.reading(number):
                specs.append(step.spec(overrides))
        if any(_prompts_may_differ(step) for step in self.steps):
            logger.warning(
                f"{self.place} was fitted with its own template under another version's template"
                " rules, so its prompts and scores may have changed. Fit it again."
            )
        return Method(self.method_name, specs[0], tuple(specs[1:]))

    def reading(self, number: int) -> AbstractContextManager[None]:
        """Report an error in reading this step as damage to its folder."""
        return reading(self.place / f"step-{number}", IF_DAMAGED)

    @property
    def reads_text(self) -> bool:
        return any(step.step_class.reads_text for step in self.steps)

    @property
    def is_fitted_on_loading(self) -> bool:
        return any(step.manifest.holds == "training rows" for step in self.steps)

    @cached_property
    def needs_history(self) -> bool:
        # Building a text model would look its weights up, and none needs the history.
        others = [step for step in self.steps if not step.step_class.reads_text]
        return any(step.spec({}).build().needs_history() for step in others)


def save_step(spec: StepSpec, step: Step, training: LabelledRows, context: Context) -> SavedStep:
    settings = spec.settings.model_dump(mode="json", exclude=_NOT_SAVED)
    if spec.engine:
        model = spec.engine.model
        exact_model = model.fingerprint if model.revision else str(Path(model.location).resolve())
        settings |= {"model": exact_model, "dtype": spec.engine.dtype}
    manifest = StepManifest(
        name=spec.name,
        version=step.version,
        settings=settings,
        template=spec.template.source if spec.template else None,
        rendering_version=RENDERING_VERSION,
    )
    if spec.code:
        manifest.code = spec.code.fingerprint
        return _save_users_step(spec, step, manifest, training, context)
    return SavedStep(manifest, spec.step_class, _CODEC.pack(step.save(context)))


def load_step(spec: StepSpec, saved: SavedStep, context: Context) -> Any:
    step = spec.build()
    state = _codec_for(saved).unpack(saved.files)
    if saved.manifest.holds == "training rows":
        validation = state["validation"] and LabelledRows(*state["validation"])
        step.fit(*state["train"], context.with_validation(validation))
    else:
        step.load(state, context)
    return step


def _save_users_step(
    spec: StepSpec, step: Step, manifest: StepManifest, training: LabelledRows, context: Context
) -> SavedStep:
    """Save it in the first way that is shown to give the same output after loading."""

    def without_files(holds: str, step_class: type[Step]) -> SavedStep:
        return SavedStep(manifest.model_copy(update={"holds": holds}), step_class, {})

    def output(step: Any) -> np.ndarray:
        rows = training.rows[:: len(training.rows) // _ROWS_TO_CHECK + 1]
        if isinstance(step, Learner):
            return all_scores(step, rows, context)
        return np.asarray(step.apply(rows, context), np.float64)

    ways = [without_files("state", spec.step_class)]
    if isinstance(step, EstimatorLearner):
        ways.insert(0, without_files("scikit-learn", EstimatorLearner))
    expected = None if step.reads_text else output(step)
    cause = "it gives other results after loading"
    for way in ways:
        try:
            saved = replace(way, files=_codec_for(way).pack(step.save(context)))
            if expected is None:  # Checking would load a second language model.
                return saved
            loaded = load_step(replace(spec, step_class=way.step_class), saved, context)
            np.testing.assert_allclose(output(loaded), expected, rtol=1e-5, atol=1e-6)
            return saved
        except AssertionError:
            pass
        except Exception as error:  # It may come from any library that the user's code calls.
            cause = failure_reason(error)
    if not isinstance(step, Learner) or step.reads_text:
        raise InputError(
            f"The fitted '{spec.name}' cannot be saved ({cause}). Give its class `save` and `load`"
            " methods that use plain values, arrays and DataFrames."
        )
    files = _CODEC.pack({"train": training, "validation": context.validation})
    return replace(without_files("training rows", spec.step_class), files=files)


def _codec_for(saved: SavedStep) -> StateCodec:
    if saved.manifest.holds in ("scikit-learn", "state"):
        return with_trust_in(_CODEC, user_code(saved.step_class))
    return _CODEC


def _prompts_may_differ(step: SavedStep) -> bool:
    if step.manifest.rendering_version == RENDERING_VERSION or not step.template:
        return False
    return not step.template.built_in
