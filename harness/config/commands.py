"""The options of the commands that run, fit or inspect methods."""

from pathlib import Path
from typing import ClassVar

from harness.config.budget import BudgetOption
from harness.config.data import DataOptions, FileOptions
from harness.config.experiment import Experiment
from harness.config.methods import BackendOptions, PluginOptions
from harness.config.option import changed, option
from harness.config.results import MetricOptions
from harness.config.studies import StreamSettings
from harness.config.types import Name, RowCount, Seed, SettingsGrid, Several, Shots, TableSource


class RunOptions(Experiment, MetricOptions):
    dry_run: bool = option(
        False,
        "Score nothing. Only count the rows and tokens that the run would process, and say which"
        " prompts are too long.",
        subject="Output",
        example=True,
    )


class ZeroShotOptions(RunOptions):
    """Without examples, the seeds of an LLM cannot differ."""

    seeds: int = changed(Experiment, "seeds", default=1)


class ReproduceOptions(Experiment):
    subject = "Paper"

    part: str | None = option(
        None,
        "Which of the paper's data sets to run.",
        default_text="the first",
        metavar="NAME",
        example="creditcard",
    )
    summary: Path | None = option(
        None,
        "Also write the comparison as Markdown, with its main plots, to this folder.",
        metavar="DIR",
        example="results/rdqn",
    )


class SingleFitOptions(Experiment):
    """The options of a command that fits one method once, instead of a grid."""

    unused: ClassVar[tuple[str, ...]] = ("jobs", "ray", "seeds", "test_rows")

    shots: Shots = changed(
        Experiment, "shots", default=["all"], metavar="K|all", example=64, takes_several=False
    )
    set: SettingsGrid = changed(
        Experiment,
        "set",
        help="A hyperparameter, as in lightgbm.max_depth=4. `harness methods NAME` lists them.",
    )
    template: Several[Name] = changed(
        Experiment,
        "template",
        default_text="list for llm and llm-lora; narrative for encoder",
        example="json",
        takes_several=False,
    )
    model: Several[Name] | None = changed(Experiment, "model", takes_several=False)
    encoder: Several[Name] | None = changed(Experiment, "encoder", takes_several=False)
    seed: Seed = option(
        0, "The random seed, which also draws the shots.", subject="Methods", metavar="N", example=1
    )


class FitOptions(SingleFitOptions):
    not_from_files = ("out",)

    method: Several[str] = changed(
        Experiment,
        "method",
        default=[],
        help="The method to fit, such as lightgbm. It is required. The command `harness methods`"
        " lists them.",
        example="lightgbm",
        takes_several=False,
    )
    out: Path | None = changed(
        Experiment,
        "out",
        help="The folder to save the model in, which the command line requires. An earlier model"
        " there is replaced.",
        default_text="",
        subject="Methods",
        example="models/trees",
    )
    folds: int | None = changed(Experiment, "folds", hidden=True)


class RowInspectionOptions(SingleFitOptions):
    rows: Several[int] = option(
        [],
        "A row to show, counted from 0 among the file's data rows.",
        default_text="a fraud from the test set",
        flags=["--row"],
        subject="Output",
        metavar="N",
        example=[7],
    )


class ExplainOptions(RowInspectionOptions):
    unused = (
        *SingleFitOptions.unused,
        *("method", "plugin", "model", "select", "overflow", "backend", "url"),
    )


class PromptOptions(RowInspectionOptions):
    unused = (*SingleFitOptions.unused, "method", "plugin", "encoder")

    shots: Shots = changed(SingleFitOptions, "shots", default=[4])
    template: Several[Name] = changed(Experiment, "template", hidden=True)


class EnvironmentOptions(SingleFitOptions):
    subject = "Environment"
    unused = (*SingleFitOptions.unused, "method")

    view: str = option(
        "raw", "The features that the agent observes, as VIEW+VIEW.", example="raw+neighbours"
    )
    review_cost: float | None = changed(StreamSettings, "review_cost")
    batch: int | None = option(
        None,
        "Return a Stable-Baselines3 VecEnv that steps this many environments at once.",
        default_text="a single Gymnasium environment",
        example=256,
        ge=1,
    )


class PredictOptions(FileOptions, BackendOptions):
    subject = "Predictions"

    keep: Several[str] = option(
        [], "A column to copy to the output, such as an id.", metavar="COLUMN", example=["id"]
    )
    budget: BudgetOption | None = option(
        None,
        "Flag this many rows, or this share of the rows, with the highest scores.",
        default_text="flag every row whose probability exceeds the model's threshold",
        metavar="N|P%",
        example="1%",
    )
    earlier: Several[TableSource] = option(
        [],
        "Rows between the training data and the rows to score. They are not scored, and only"
        " bring the account features up to date.",
        metavar="TABLE",
        example=["last-week.csv"],
    )
    allow_gap: bool = option(
        False,
        "Score the rows even if they start long after the model's account history ends.",
        example=True,
    )
    remember: bool = option(
        True,
        "Add the scored rows to the account history of the Model object, for later calls.",
        default_text="True",
        example=False,
    )
    base_model: Name | None = option(
        None,
        "Where the model's pretrained language model is now, if it has moved.",
        subject=BackendOptions.subject,
        metavar="ID|DIR",
        example="models/smollm",
    )


class LoadAndPredictOptions(PredictOptions, PluginOptions):
    subject = "Predictions"

    plugin: Several[Path] = changed(
        PluginOptions,
        "plugin",
        help="The Python file that registers the model's method, if that has code of your own.",
        subject=subject,
    )


class TaskOptions(DataOptions):
    subject = "Rough sets"

    reducts: bool = option(
        False,
        "Also print the rough-set reducts of the training rows: minimal sets of columns that"
        " separate the classes as well as all columns do.",
        example=True,
    )
    train_rows: RowCount | None = option(
        None,
        "Find the reducts on a sample of at most this many training rows.",
        default_text="all",
        metavar="N|all",
        example=10_000,
    )
