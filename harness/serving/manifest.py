"""The `model.json` of a saved model. docs/models.md describes the format."""

from typing import Self

from pydantic import BaseModel, model_validator

from harness.data.profile import Profile
from harness.data.task import Format, Task
from harness.methods.storage import StepManifest
from harness.store.records import FitRecord

FORMAT = 3


class ModelManifest(BaseModel):
    format: int = FORMAT
    method: str
    steps: list[StepManifest]  # The learner, and then its views.
    task: Task  # It lists every column that the method reads.
    habits: dict[str, str]  # How the table wrote each column, in case a new file is ambiguous.
    clocks: dict[str, Format]  # Whether each time column held numbers or dates.
    reading_version: int = 1  # The version of the rules by which its columns were read.
    profiles: dict[str, Profile]
    masked: dict[str, str]  # The columns that a prompt shows as one word.
    concealed: list[str] = []  # Personal columns, which reach the steps hashed or emptied.
    private_inputs: list[str] = []  # The entities and personal texts that `raw` learned from.
    identifiers: list[str] = []  # They are not features, but tell two equal transactions apart.
    files: dict[str, str] = {}  # The SHA-256 of each file, by its path in the folder.
    fit: FitRecord
    base_rate: float
    threshold: float  # The probability above which flagging has the higher expected reward.
    seed: int

    @model_validator(mode="after")
    def _without_unread_columns(self) -> Self:
        """In format 1, a model that reads only a column of scores lists the features too."""
        if self.task.scores and not self.profiles:
            self.task = self.task.model_copy(update={"columns": {}, "history": False})
        return self
