"""What a saved model records of itself. docs/models.md describes the format."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.data.entities import past_names
from harness.data.profile import Profile
from harness.data.task import Format, Task
from harness.files import validate
from harness.methods.features.raw import ColumnEncoder
from harness.methods.features.scaling import FeatureScaler, MatrixScaler
from harness.methods.graph.links import SimilaritySpace
from harness.methods.registry import LEARNERS, STEPS
from harness.methods.step import Context, Step
from harness.methods.text.model import TextModel
from harness.methods.text.view import TextView
from harness.prompts.cells import ColumnFacts
from harness.prompts.template import RENDERING_VERSION, Template
from harness.store.records import FitRecord
from harness.store.state import Files, unpack

FORMAT = 2

RECORDS = {
    "ColumnFacts": ColumnFacts,
    "Encoding": ColumnEncoder,
    "Observer": FeatureScaler,
    "Scaler": MatrixScaler,
    "Space": SimilaritySpace,
}
# Where rows are sent, and what code runs, is for whoever uses the model to say.
_NOT_KEPT = {"backend", "url"}


class StepManifest(BaseModel):
    name: str
    version: int
    settings: dict[str, Any]  # all of them, since defaults may change
    template: str | None = None
    rendering_version: int = 1  # of the rules that turned the template into prompts

    @classmethod
    def of(cls, step: Step) -> "StepManifest":
        name = next(name for name, kind in STEPS.items() if kind is type(step))
        own = step.reader if isinstance(step, TextView) else step
        settings, template = own.settings.model_dump(mode="json", exclude=_NOT_KEPT), None
        if isinstance(own, TextModel):
            model, template = own.engine.model, own.template.source
            exact = model.fingerprint if model.revision else str(Path(model.location).resolve())
            settings |= {"model": exact, "dtype": own.engine.dtype}
        return cls(
            name=name,
            version=step.version,
            settings=settings,
            template=template,
            rendering_version=RENDERING_VERSION,
        )

    @property
    def prompts_may_differ(self) -> bool:
        """Whether its own template may now give other prompts than it was fitted on."""
        if self.template is None or self.rendering_version == RENDERING_VERSION:
            return False
        return not self._template().built_in

    def _template(self) -> Template:
        return Template(Path("the model's template"), str(self.template))

    def restored(self, files: Files, context: Context, serving: dict[str, Any]) -> Any:
        """`serving` holds `engine`, and any of a language model's settings that are to change."""
        step = self._unfitted(STEPS[self.name], serving)
        step.load(unpack(files, RECORDS), context)
        return step

    def needs_history(self) -> bool:
        return not self.template and self._unfitted(STEPS[self.name], {}).needs_history()

    def _unfitted(self, kind: type[Step], serving: dict[str, Any]) -> Any:
        if issubclass(kind, TextView):
            own = serving | kind.fixed | ({"url": None} if "backend" in kind.fixed else {})
            return kind(partial(self._unfitted, LEARNERS[kind.source], own))
        settings = {key: value for key, value in self.settings.items() if key not in _NOT_KEPT}
        settings |= {
            key: value for key, value in serving.items() if key in kind.Settings.model_fields
        }
        if settings.get("url"):
            settings["dtype"] = "auto"
        chosen = validate(kind.Settings, settings, f"The settings of {self.name}")
        if not issubclass(kind, TextModel):
            return kind(chosen)
        return kind(chosen, self._template(), kind.choose_engine(chosen, serving["engine"]))


class ModelManifest(BaseModel):
    format: int = FORMAT
    method: str
    steps: list[StepManifest]  # the learner, then its views
    task: Task  # with every column spelled out
    habits: dict[str, str]  # how the table wrote each column, should a new file leave a doubt
    clocks: dict[str, Format]  # whether each column that tells the time held numbers or dates
    profiles: dict[str, Profile]
    masked: dict[str, str]  # columns that read as one word in a prompt
    concealed: list[str] = []  # personal columns, which reach the steps hashed or emptied
    identifiers: list[str] = []  # no features, but they tell two equal transactions apart
    files: dict[str, str] = {}  # the SHA-256 of each, by its path in the folder
    fit: FitRecord
    base_rate: float
    threshold: float  # the probability above which the task's rewards pay for flagging
    seed: int

    @property
    def reads_text(self) -> bool:
        return any(step.template for step in self.steps)

    @cached_property
    def needs_history(self) -> bool:
        return any(step.needs_history() for step in self.steps)

    @property
    def has_past(self) -> bool:
        return not self.task.scores and (self.needs_history or bool(past_names(self.task)))
