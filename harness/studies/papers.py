"""A paper's experiment file: what to run, what the paper found, and where we depart from it."""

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


class PaperPart(Strict):
    """One of a paper's data sets."""

    run: dict[str, Any] = Field(default_factory=dict)  # over the file's own keys
    bandit: BanditSettings | None = None
    rows: int
    metrics: tuple[str, ...] = ("roc_auc",)
    plots: list[str] = Field(default_factory=list)
    departures: list[str] = Field(default_factory=list)
    published: dict[str, dict[str, dict[str, float]]]  # by metric, line and shots


class _About(Strict):
    citation: str
    departures: list[str] = Field(default_factory=list)
    parts: dict[str, PaperPart] = Field(min_length=1)


@dataclass(frozen=True)
class Paper:
    path: Path
    about: _About
    part_name: str

    @classmethod
    def load(cls, name: str, part: str | None) -> "Paper":
        path = PAPERS.find(name)
        about = validate(_About, read_yaml(path).get("paper") or {}, f"{path}, under 'paper'")
        if part and part not in about.parts:
            raise InputError(f"{path.stem} has no part '{part}'. {suggest(part, about.parts)}")
        return cls(path, about, part or next(iter(about.parts)))

    @property
    def part(self) -> PaperPart:
        return self.about.parts[self.part_name]

    def experiment(self, options: dict[str, Any]) -> ReproduceOptions:
        out = Path("runs", f"{self.path.stem}-{self.part_name}")
        experiment = parse_experiment(ReproduceOptions, self.path, {"out": out} | options)
        own = parse_options(Experiment, self.part.run, f"{self.path}, part {self.part_name}")
        return experiment.model_copy(
            update={key: getattr(own, key) for key in self.part.run if key not in options}
        )

    def departures(self, experiment: Experiment, rows: int) -> list[str]:
        """The standing ones, and those of this run's data and options."""
        found = [*self.about.departures, *self.part.departures]
        if rows != self.part.rows:
            found.append(f"The table has {rows:,} rows, and the paper's has {self.part.rows:,}.")
        aside = {"data", "out", "paper", "engine", "url", "set", "jobs", "ray"}
        aside |= {"part", "summary", "plugin"}
        ours, theirs = (
            own.model_dump(mode="json", exclude=aside) | own.set
            for own in (experiment, self.experiment({}))
        )
        for key in ours:
            if (now := _words(ours[key])) != (before := _words(theirs.get(key))):
                ending = f", in place of {before}." if before else "."
                found.append(f"{key} is {now or 'not set'}{ending}")
        return found


def _words(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
