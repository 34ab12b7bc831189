"""The options of `harness bandit` and `harness stream`."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from harness.config.budget import BudgetOption
from harness.config.choices import BanditPolicy, StreamMode
from harness.config.experiment import Experiment
from harness.config.option import Options, changed, option
from harness.config.types import CommaList, Several, Shots

REGRET_POINTS = 100  # The number of points on a regret curve.


class BanditSettings(Options):
    subject = "Bandit"

    arms: str = option(
        "category",
        "How rows are divided into segments, the bandit's arms: 'category' (a categorical column"
        " crossed with amount quantiles), 'tree' (the leaves of a decision tree), or a method such"
        " as lightgbm (quantiles of its score).",
        metavar="KIND",
        example="tree",
    )
    category: str | None = option(
        None,
        "The categorical column for --arms category.",
        default_text="the task's, or else the first categorical column",
        metavar="COLUMN",
        example="type",
    )
    quantiles: int | None = option(
        None,
        "The number of quantile bins of the amount or of the score.",
        default_text="4 for the amount, 10 for a score",
        metavar="N",
        example=5,
        ge=1,
        le=1000,
    )
    leaves: int = option(
        12, "The most leaves for --arms tree.", metavar="N", example=8, ge=2, le=1000
    )
    policy: CommaList[BanditPolicy] = option(
        [],
        "A bandit algorithm to run. The last two forget old rewards, for data that drifts.",
        default_text="ucb1 and thompson; with --periods, all four",
        example=["thompson"],
        min_length=1,
    )
    scale: CommaList[Annotated[float, Field(gt=0)]] = option(
        [],
        "The reward range that the algorithms assume. A larger one makes them explore more.",
        default_text="both the largest reward and 1",
        metavar="B",
        example=[1.0],
        min_length=1,
    )
    rounds: int = option(
        100_000,
        "The number of pulls in one simulation. A pull investigates one row of a segment.",
        metavar="N",
        example=10_000,
        ge=REGRET_POINTS,
    )
    runs: int = option(100, "The number of simulations to average.", metavar="N", example=20, ge=2)
    periods: int = option(
        1,
        "Replay the rows in time order, in this many periods.",
        metavar="N",
        example=10,
        ge=1,
        le=REGRET_POINTS,
    )
    memory: int | None = option(
        None,
        "How many rounds discounted-ucb and sliding-ucb remember.",
        default_text="one period",
        metavar="ROUNDS",
        example=5000,
        ge=2,
    )

    @property
    def arms_are_scores(self) -> bool:
        return self.arms not in ("category", "tree")

    def without_effect(self) -> Iterator[tuple[str, str]]:
        """Yield each option that these settings leave without effect, with the reason."""
        if self.arms != "category":
            yield "category", "it is for --arms category"
        if self.arms == "tree":
            yield "quantiles", "a tree's arms are its leaves"
        else:
            yield "leaves", "it is for --arms tree"
        if self.policy:
            forgets = not {"discounted-ucb", "sliding-ucb"}.isdisjoint(self.policy)
        else:
            forgets = self.periods > 1
        if not forgets:
            yield "memory", "it is for discounted-ucb and sliding-ucb"


class BanditOptions(BanditSettings, Experiment):
    unused = ("method", "seeds")

    shots: Shots = changed(
        Experiment, "shots", default=["all"], metavar="K|all", example=64, takes_several=False
    )


class StreamSettings(Options):
    subject = "Stream"

    mode: CommaList[StreamMode] = option(
        ["frozen", "refit", "online"],
        "What a method does with new labels: nothing, retrain from scratch, or learn incrementally"
        " (agents and bandits only).",
        example=["frozen", "refit"],
        min_length=1,
    )
    periods: int = option(
        20,
        "The number of periods that the test rows are divided into, in time order.",
        metavar="N",
        example=10,
        ge=1,
        le=10_000,
    )
    refit_every: int = option(
        5, "How often --mode refit retrains.", metavar="PERIODS", example=2, ge=1
    )
    drift: Literal["none", "sudden", "gradual", "adversary"] = option(
        "none",
        "Simulate concept drift: frauds change to a new pattern at once or gradually, or an"
        " adversary imitates the rows that were not flagged.",
        example="sudden",
    )
    drift_at: float = option(
        0.25,
        "The share of the periods that pass before the drift begins.",
        metavar="SHARE",
        example=0.5,
        ge=0,
        lt=1,
    )
    inject: int = option(
        0,
        "The number of synthetic frauds to add to each period.",
        metavar="N",
        example=10,
        ge=0,
        le=1_000_000,
    )
    delay: int = option(
        0,
        "How many periods late the labels arrive. With 0 they arrive as their period ends.",
        metavar="PERIODS",
        example=2,
        ge=0,
    )
    labels: Literal["all", "flagged"] = option(
        "all", "Which rows ever get a label: all, or only the flagged ones.", example="flagged"
    )
    budget: BudgetOption | None = option(
        None,
        "The most rows that can be flagged in one period, as a number or a share.",
        default_text="no limit",
        metavar="N|P%",
        example=30,
    )
    review_cost: float | None = option(
        None,
        "Give rewards in money: a review costs this much, and a missed fraud costs its amount.",
        default_text="the task's fixed rewards",
        metavar="MONEY",
        example=20,
        gt=0,
    )

    def without_effect(self) -> Iterator[tuple[str, str]]:
        """Yield each option that these settings leave without effect, with the reason."""
        if self.drift == "none":
            yield "drift_at", "no --drift is named"
        if "refit" not in self.mode:
            yield "refit_every", "it is for --mode refit"


class StreamOptions(StreamSettings, Experiment):
    unused = ("jobs", "ray")

    method: Several[str] = changed(Experiment, "method", default=["lightgbm", "linucb", "dqn"])
    shots: Shots = changed(Experiment, "shots", default=["all"])
    folds: int | None = changed(Experiment, "folds", hidden=True)
