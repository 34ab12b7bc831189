"""The options that choose methods, their hyperparameters, and how they are evaluated and run."""

from pathlib import Path

from pydantic import AliasChoices

from harness.config.choices import (
    DEFAULT_ENCODER,
    DEFAULT_LLM,
    Backend,
    Dtype,
    Overflow,
    ShotSelection,
)
from harness.config.option import Options, option
from harness.config.types import EngineSettings, Name, RowCount, SettingsGrid, Several, Shots


class PluginOptions(Options):
    subject = "Methods"

    plugin: Several[Path] = option(
        [],
        "A Python file to run first, which adds your own methods with harness.register.",
        metavar="FILE.py",
        example="my_methods.py",
    )


class MethodOptions(PluginOptions):
    subject = "Methods"

    method: Several[str] = option(
        ["llm", "random-forest", "xgboost", "lightgbm"],
        "A method to compare: a learner such as lightgbm, or LEARNER:VIEW+VIEW to train it on"
        " other feature sets (views), as in lightgbm:raw+llm-logits. `harness methods` lists them."
        " LEARNER alone gets the table's own features, the view raw. column:NAME enters a column of"
        " scores from another system.",
        flags=["-m", "--method"],
        metavar="NAME",
        example=["lightgbm", "logistic:chi2"],
        min_length=1,
        validation_alias=AliasChoices("method", "methods"),
    )
    shots: Shots = option(
        [4, 16, 64],
        "How many labelled training rows each method gets, half of them fraud. 'all' gives it the"
        " whole training set.",
        flags=["-k", "--shots"],
        metavar="K,K|all",
        example=[16, "all"],
        min_length=1,
    )
    set: SettingsGrid = option(
        {},
        "A hyperparameter, as in lightgbm.max_depth=4. Several values of one hyperparameter are"
        " each tried. `harness methods NAME` lists a method's hyperparameters.",
        metavar="METHOD.PARAM=VALUE",
        example={"lightgbm.max_depth": 4},
    )
    train_rows: RowCount | None = option(
        None,
        "With --shots all, train on a sample of at most this many rows, up to half of them fraud.",
        default_text="all, or a limit of its own for a slow method",
        metavar="N|all",
        example=10_000,
    )


class EvaluationOptions(Options):
    subject = "Evaluation"

    seeds: int = option(
        3,
        "How many times to repeat each method, with the random seeds 0 to N-1. Each seed draws"
        " other shots, and the results are averaged.",
        metavar="N",
        example=5,
        ge=1,
    )
    test_rows: RowCount | None = option(
        None,
        "Score a sample of this many test rows, up to half of them fraud. Metrics are reweighted"
        " to the true fraud rate.",
        default_text="1000 for a method with a language model, else all",
        metavar="N|all",
        example=500,
    )
    out: Path | None = option(
        None,
        "The run folder, which stores the scores. A later run reuses those that are there.",
        default_text="runs/TASK",
        metavar="DIR",
        example="runs/first",
    )


class BackendOptions(Options):
    subject = "Running language models"

    backend: str | None = option(
        None,
        "What runs the LLM: the transformers library, vLLM, or the vLLM server at --url.",
        choices=Backend,
        default_text="vllm if it is installed and there is an NVIDIA GPU, else transformers",
        example="vllm",
    )
    url: str | None = option(
        None,
        "The address of a running vLLM server. Prompts are sent there.",
        metavar="URL",
        example="http://127.0.0.1:8000",
    )
    dtype: str | None = option(
        None,
        "The floating-point precision of the language model.",
        choices=Dtype,
        default_text="half precision where the hardware supports it, else float32",
        example="float32",
    )
    engine: EngineSettings = option(
        {},
        "A setting of the backend, such as device=cpu or vLLM's tensor_parallel_size=2.",
        metavar="KEY=VALUE",
        example={"device": "cpu"},
    )


class LanguageModelOptions(BackendOptions):
    """Apart from `template`, each is short for a hyperparameter such as `llm.model`."""

    subject = "Language models"

    template: Several[Name] = option(
        [],
        "A Jinja template that turns a row into text. `harness template list` shows the built-in"
        " ones.",
        default_text="list, text and markdown for llm; list for llm-lora; narrative for encoder"
        " and text-embedding",
        flags=["-t", "--template"],
        metavar="NAME|FILE",
        example=["json", "mine.jinja"],
        min_length=1,
        validation_alias=AliasChoices("template", "templates"),
    )
    model: Several[Name] | None = option(
        None,
        "The LLM for llm and llm-lora, as a Hugging Face model id or a local folder.",
        default_text=DEFAULT_LLM,
        metavar="ID|DIR",
        example="HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    encoder: Several[Name] | None = option(
        None,
        "The BERT-like model that the method encoder fine-tunes, as a model id or a folder.",
        default_text=DEFAULT_ENCODER,
        metavar="ID|DIR",
        example="FacebookAI/roberta-base",
    )
    columns: int | None = option(
        None,
        "Feature selection for prompts: show only the N columns most related to the label.",
        default_text="all columns",
        metavar="N",
        example=8,
    )
    select: str | None = option(
        None,
        "How the examples in a prompt are chosen: the same random ones for every row, or each"
        " row's nearest training rows.",
        choices=ShotSelection,
        default_text="random",
        example="nearest",
    )
    overflow: str | None = option(
        None,
        "What to do if the examples exceed the model's context length: fail, or split them over"
        " several prompts and average the scores.",
        choices=Overflow,
        default_text="refuse",
        example="windows",
    )


class ExecutionOptions(Options):
    subject = "Parallel execution"

    jobs: int | None = option(
        None,
        "The number of worker processes. With 1, everything runs in this process.",
        default_text="one for each CPU core, once a run is long enough to gain from them",
        metavar="N",
        example=4,
        ge=1,
        le=1024,
    )
    ray: str | None = option(
        None,
        "Run on an existing Ray cluster: HOST:PORT, ray://HOST:PORT, or auto on one of its"
        " machines.",
        metavar="ADDRESS",
        example="auto",
    )
