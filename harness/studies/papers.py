"""A paper's experiment file: what to run, the published figures, and how our setup differs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.config.commands import ReproduceOptions
from harness.config.experiment import Experiment, parse_experiment, parse_options
from harness.config.studies import BanditSettings
from harness.errors import InputError, suggest
from harness.files import Library, Strict, read_yaml, validate

PAPERS = Library("paper", "tasks/papers", ".yaml")
# These options say where and how a run happens, so they are not listed as departures. The data is
# compared by its size instead, and the hyperparameters in `set` are compared one by one.
_NOT_COMPARED = {
    "data",
    "engine",
    "jobs",
    "out",
    "paper",
    "part",
    "plugin",
    "ray",
    "set",
    "summary",
    "url",
}


class PaperPart(Strict):
    """A paper's experiment on one of its data sets."""

    run: dict[str, Any] = Field(default_factory=dict)  # These override the file's top-level keys.
    bandit: BanditSettings | None = None
    rows: int  # The size of the paper's table.
    metrics: tuple[str, ...] = ("roc_auc",)
    plots: list[str] = Field(default_factory=list)
    departures: list[str] = Field(default_factory=list)
    published: dict[str, dict[str, dict[str, float]]]  # By metric, result row and shot count.


class PaperSection(Strict):
    """The `paper` section of the experiment file."""

    citation: str
    departures: list[str] = Field(default_factory=list)
    parts: dict[str, PaperPart] = Field(min_length=1)


@dataclass(frozen=True)
class Paper:
    """A paper's experiment file, and the part of it that was chosen."""

    path: Path
    about: PaperSection
    part_name: str

    @classmethod
    def load(cls, name: str, part: str | None) -> Paper:
        path = PAPERS.find(name)
        section = read_yaml(path).get("paper") or {}
        about = validate(PaperSection, section, f"{path}, under 'paper'")
        if part and part not in about.parts:
            raise InputError(f"{path.stem} has no part '{part}'. {suggest(part, about.parts)}")
        return cls(path, about, part or next(iter(about.parts)))

    @property
    def part(self) -> PaperPart:
        return self.about.parts[self.part_name]

    def experiment(self, options: dict[str, Any]) -> ReproduceOptions:
        """Return what to run. The user's `options` override the part's, and those the file's."""
        out = Path("runs", f"{self.path.stem}-{self.part_name}")
        experiment = parse_experiment(ReproduceOptions, self.path, {"out": out} | options)
        part = parse_options(Experiment, self.part.run, f"{self.path}, part {self.part_name}")
        overrides = {name: getattr(part, name) for name in self.part.run if name not in options}
        return experiment.model_copy(update=overrides)

    def departures(self, experiment: Experiment, rows: int) -> list[str]:
        """List how a run differs from the paper: as the file says, and in its data and options."""
        departures = [*self.about.departures, *self.part.departures]
        if rows != self.part.rows:
            departures.append(
                f"The table has {rows:,} rows, and the paper's has {self.part.rows:,}."
            )
        paper_options = _compared_options(self.experiment({}))
        for name, value in _compared_options(experiment).items():
            ours = _format_value(value)
            theirs = _format_value(paper_options.get(name))
            if ours != theirs:
                ending = f", in place of {theirs}." if theirs else "."
                departures.append(f"{name} is {ours or 'not set'}{ending}")
        return departures


def _compared_options(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude=_NOT_COMPARED) | experiment.set


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
