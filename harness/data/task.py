"""A task: where a table comes from, what its columns mean and how it is split."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from harness.config.choices import SplitKind
from harness.config.data import ColumnOptions, FileOptions
from harness.config.types import as_list
from harness.errors import InputError
from harness.files import TASKS, Strict, read_yaml, validate

Format = Literal["number", "money", "integer", "text", "time", "time-of-day", "duration"]

STARTER = """\
# This runs as it is, on simulated rows. Point it at your table and name your columns.
description: My transactions
source:
  simulate: { rows: 10000 } # replace with  path: my-file.csv  (from this file's folder)
label: isFraud
# positive: Y           # the label's value for fraud, unless it is 1, true, yes, y or fraud
time: step              # the time column (not used as a feature)
amount: amount
accounts: [nameOrig, nameDest] # account ids (not features); a group split uses the first
drop: [isFlaggedFraud]
# personal: [name]      # columns to hide in prompts, reports and models
narrative: ["{type} of {amount}."] # sentences for the narrative template
question: Is the transaction fraudulent?
label_words: ["0", "1"] # what the model answers, legitimate first
# base_rate: 0.002      # the true fraud rate, if the data was downsampled by class
rewards: { caught: 10, passed: 1, false_alarm: -5, missed: -50 }
split: { kind: time, test: 0.2, validation: 0.16 } # or stratified, or group

other_columns: keep     # or drop, to use only those below
columns:
  amount:
    name: amount        # the name that prompts use
    meaning: the money moved
    format: money       # or number, integer, text, time, time-of-day, duration
"""


def _two_words(words: tuple[str, str]) -> tuple[str, str]:
    if words[0] == words[1] or not all(word and word.isprintable() for word in words):
        raise ValueError("give two different words, the legitimate one first")
    return words


def _split_commas(words: Any) -> Any:
    return [word.strip() for word in words.split(",")] if isinstance(words, str) else words


LabelWords = Annotated[tuple[str, str], BeforeValidator(_split_commas), AfterValidator(_two_words)]


class Simulation(Strict):
    rows: int = Field(default=50_000, ge=100)
    seed: int = Field(default=0, ge=0)
    fraud_rate: float = Field(default=0.01, gt=0, le=0.5)


class Source(Strict):
    path: Path | None = None
    kaggle: str | None = None
    competition: str | None = None
    hub: str | None = None
    hub_config: str | None = None
    hub_split: str = "train"
    simulate: Simulation | None = None
    files: list[str] = Field(default_factory=list)
    join_on: str | None = None
    credit: str = ""

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if sum(map(bool, (self.path, self.kaggle, self.competition, self.hub, self.simulate))) > 1:
            raise ValueError("give only one of path, kaggle, competition, hub and simulate")
        if (self.kaggle or self.competition) and not self.files:
            raise ValueError("list the files to download under 'files'")
        if len(self.files) > 1 and not self.join_on:
            raise ValueError("name the column that joins the files with 'join_on'")
        return self


class Derived(Strict):
    kind: Literal["initials", "hour", "weekday", "days", "years", "difference", "domain"]
    of: list[str] = Field(min_length=1)
    words: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _right_inputs(self) -> Self:
        needed = 2 if self.kind in ("days", "years", "difference") else 1
        if self.kind != "initials" and len(self.of) != needed:
            raise ValueError(f"'{self.kind}' takes {needed} column(s) under 'of'")
        return self

    @property
    def default_name(self) -> str:
        """The name that the feature gets if it is generated, as opposed to listed by a user."""
        if self.kind == "days":
            return f"days_from_{self.of[0]}_to_{self.of[1]}"
        return f"{self.of[0]}_{self.kind}"


class Column(Strict):
    name: str | None = None
    meaning: str = ""
    format: Format | None = None
    derive: Derived | None = None

    def inputs(self, key: str) -> list[str]:
        """The columns of the file that this feature is computed from."""
        return list(self.derive.of) if self.derive else [key]


class Rewards(Strict):
    caught: float = 10
    passed: float = 1
    false_alarm: float = -5
    missed: float = -50

    @model_validator(mode="after")
    def _right_answers_pay(self) -> Self:
        if self.caught <= self.missed or self.passed <= self.false_alarm:
            raise ValueError("caught must exceed missed, and passed must exceed false_alarm")
        return self


class SplitRule(Strict):
    kind: SplitKind = "stratified"  # Unless given, it is "group" if accounts share labels.
    by: list[str] = Field(default_factory=list)  # The group columns; by default the first account.
    test: float = Field(default=0.2, gt=0, lt=1)
    validation: float = Field(default=0.16, gt=0, lt=1)
    seed: int = Field(default=0, ge=0)
    folds: Annotated[int, Field(ge=1, le=20)] | Literal["auto"] = 1

    @model_validator(mode="after")
    def _rows_left(self) -> Self:
        if self.test + self.validation >= 1:
            raise ValueError("test and validation leave no training rows")
        return self


class Segments(Strict):
    """The categorical column whose values are the arms of `harness bandit`."""

    category: str | None = None
    merge: dict[str, str] = Field(default_factory=dict)


class Task(ColumnOptions, FileOptions):
    """The keys of a task file: the column and file options, and those below."""

    name: str
    description: str = ""
    source: Source = Source()
    label: str
    accounts: list[str] = Field(default_factory=list)  # The columns that --entity names.
    scores: list[str] = Field(default_factory=list)  # Columns that hold other systems' scores.
    # The hours over which an account's rows are counted and summed. With None, a run chooses
    # them, and a saved model has neither them nor the ratio to the account's mean amount.
    windows: list[PositiveInt] | None = None
    columns: dict[str, Column] = Field(default_factory=dict)
    other_columns: Literal["keep", "drop"] = "keep"
    narrative: list[str] = Field(default_factory=list)
    question: str = "Is the transaction fraudulent?"
    label_words: LabelWords = ("0", "1")
    rewards: Rewards = Rewards()
    split: SplitRule = SplitRule()
    segments: Segments = Segments()

    @model_validator(mode="before")
    @classmethod
    def _with_entity_roles(cls, values: Any) -> Any:
        """The role `entity` is another way to write --entity."""
        roles = values.get("role") if isinstance(values, dict) else None
        if not isinstance(roles, dict):
            return values
        # Text, such as an e-mail address, can be an account too.
        accounts = [
            key
            for key in as_list(values.get("accounts", []))
            if roles.get(key, "text") in ("entity", "text")
        ]
        accounts += [key for key, role in roles.items() if role == "entity" and key not in accounts]
        return values | {"accounts": accounts}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        inputs = [name for c in self.columns.values() if c.derive for name in c.derive.of]
        other_roles = (*self.accounts, *self.scores, *self.role, self.time, self.amount)
        if self.label in (*self.columns, *inputs, *other_roles):
            raise ValueError(f"the label '{self.label}' cannot also be a feature or feed one")
        if self.role.get(str(self.time)) in ("category", "text", "entity", "identifier"):
            raise ValueError(
                f"the time column '{self.time}' cannot have the role {self.role[str(self.time)]}"
            )
        if self.split.kind == "time" and not self.time:
            raise ValueError("a split by time needs a time column; name it with --time")
        has_groups = self.accounts or self.split.by or self.other_columns == "keep"
        if self.split.kind == "group" and not has_groups:
            raise ValueError("a split by group needs an account column; name it with --entity")
        return self

    @property
    def entities(self) -> list[str]:
        return [key for key in self.accounts if key not in self.drop]

    @property
    def text_columns(self) -> list[str]:
        """The features that hold free text. A loaded table's task includes the inferred ones."""
        texts = [key for key, role in self.role.items() if role == "text"]
        return [key for key in texts if key not in (*self.drop, *self.scores)]

    @property
    def keeps_history(self) -> bool:
        return self.other_columns == "keep" if self.history is None else self.history

    def unlisted(self, keys: Iterable[str]) -> list[str]:
        """Return those columns of a file whose use is still to be inferred."""
        listed = {self.label, self.time, *self.drop, *self.scores, *self.columns}
        listed |= {key for key in self.accounts if self.role.get(key) != "text"}
        is_kept = self.other_columns == "keep"
        return [key for key in keys if key not in listed and (is_kept or key in self.role)]

    def generated_from(self, key: str) -> list[str]:
        """Return the columns behind a generated feature, such as `at_hour`, and else none."""
        rule = self.columns.get(key, Column()).derive
        return rule.of if rule and key == rule.default_name else []

    def leaves_out(self, key: str) -> bool:
        """Whether a listed column is no feature after all. A generated one goes with its source."""
        is_dropped = not set(self.drop).isdisjoint([key, *self.generated_from(key)])
        return is_dropped or self.role.get(key) in ("entity", "identifier")

    def sentences(self) -> list[list[str]]:
        """Split each sentence of the narrative into alternating text and column keys."""
        return [re.split(r"\{([^{}]+)\}", sentence) for sentence in self.narrative]

    def plain_name(self, key: str) -> str:
        named = self.columns.get(key, Column()).name
        return named or re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|_+", " ", key).strip() or key


def plain_words(key: str) -> str:
    """Split names such as `emp.var.rate`, `capital-gains` and `TransactionID` into words."""
    joints = r"(?<=[a-z])(?=[A-Z][a-z]|ID$)|_+|(?<=[^\W\d])[-.](?=[^\W\d])"
    return re.sub(joints, " ", key).strip() or key


def load_task(name: str, changes: dict[str, Any] | None = None) -> Task:
    """Load a built-in task or a task file, and apply `changes` to it."""
    path = TASKS.find(name)
    values = _merge(_read_task(path, ()), changes or {})
    return validate(Task, values, str(path))


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Values are replaced, except that lists of columns are joined and some mappings merged."""
    result = base | changes
    for key in base.keys() & changes.keys():
        old = base[key]
        new = changes[key]
        if key in ("drop", "personal", "scores", "text") and old is not None:
            result[key] = as_list(old) + [name for name in as_list(new) if name not in as_list(old)]
        elif key in ("split", "rewards", "role"):
            result[key] = _merge_mappings(old, new)
        elif key == "columns" and isinstance(old, dict) and isinstance(new, dict):
            columns = {name: _merge_mappings(old.get(name), new[name]) for name in new}
            result[key] = old | columns
    return result


def _merge_mappings(old: Any, new: Any) -> Any:
    return old | new if isinstance(old, dict) and isinstance(new, dict) else new


def _read_task(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself. Remove one 'extends'.")
    values = {"name": path.stem} | read_yaml(path)
    source = values.get("source")
    if isinstance(source, dict) and isinstance(source.get("path"), str):
        source["path"] = path.parent / Path(source["path"]).expanduser()
    if isinstance(values.get("split"), str):
        values["split"] = {"kind": values["split"]}
    if parent := values.pop("extends", None):
        beside = path.parent / str(parent)
        parent_path = beside if beside.is_file() else TASKS.find(str(parent))
        values = _merge(_read_task(parent_path, (*children, path.resolve())), values)
    return values
