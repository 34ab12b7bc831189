"""The commands that list, show and create methods, templates and tasks."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import harness
from harness.cli.options import TaskName, with_options
from harness.config.commands import PromptOptions, TaskOptions
from harness.config.data import DataOptions
from harness.config.experiment import YAML_SUFFIXES, Experiment, parse_experiment
from harness.config.methods import PluginOptions
from harness.errors import printable
from harness.files import TASKS, TEMPLATES, read_text, read_yaml

PANEL = "Methods, tasks and templates"

app = typer.Typer()
templates = typer.Typer(
    help="List, inspect and create templates, the Jinja files that turn rows into prompts.",
    epilog="Example: harness template list",
    no_args_is_help=True,
)
tasks = typer.Typer(
    help="List, inspect and create tasks, the YAML files that describe a table.",
    epilog="Example: harness task list",
    no_args_is_help=True,
)


def _argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


@app.command(epilog="Example: harness methods lightgbm", rich_help_panel=PANEL)
@with_options(PluginOptions)
def methods(
    name: Annotated[str | None, _argument("NAME", "A learner or a view to describe.")] = None,
    **options: Any,
) -> None:
    """List the learners and views, or one's hyperparameters with their defaults."""
    from harness.methods.description import describe_all, describe_one
    from harness.methods.plugins.loading import load_plugins

    load_plugins(options.get("plugin", []))
    for heading, entries in (describe_one(name) if name else describe_all()).items():
        print(printable(heading))
        _print_list(entries, indent="  ")


@templates.command("list", epilog="Example: harness template list")
def list_templates() -> None:
    """List the built-in templates and those in ./templates."""
    from harness.prompts.template import Template

    paths = TEMPLATES.all()
    _print_list({name: Template(path, read_text(path)).summary for name, path in paths.items()})


@templates.command("show", epilog="Example: harness template show markdown simulated -k 4")
@with_options(PromptOptions, without=("template",))
def show_template(
    name: Annotated[str, _argument("NAME", "A template's name or file.")],
    task: TaskName,
    format: Annotated[
        Literal["text", "json"],
        typer.Option(help="JSON also has the token ids.", rich_help_panel="Output"),
    ] = "text",
    **options: Any,
) -> None:
    """Print the exact prompt that a run would give the LLM for a row."""
    from harness.progress import logger
    from harness.report.formats import use_utf8

    records = harness.show_prompts(name, task, **options)
    if format == "json":
        print(json.dumps(records))
        return
    use_utf8(sys.stdout)
    for record in records:
        logger.info(f"Row {record['row']}, {len(record['token_ids']):,} tokens:")
        print(printable(record["prompt"]), flush=True)


@templates.command("new", epilog="Example: harness template new brief")
def new_template(
    name: Annotated[str, _argument("NAME", "The new template's name, or the path to write.")],
    like: Annotated[str | None, typer.Option(metavar="NAME", help="A template to copy.")] = None,
) -> None:
    """Write a working template to edit, as ./templates/NAME.jinja."""
    from harness.progress import logger
    from harness.prompts.template import STARTER, Template

    path = TEMPLATES.create(name, Template.load(like).source if like else STARTER)
    print(path)
    logger.info(f"Try it with: harness template show {path} simulated")


@tasks.command("list", epilog="Example: harness task list")
def list_tasks() -> None:
    """List the built-in tasks and those in ./tasks."""
    paths = TASKS.all()
    _print_list({name: read_yaml(path).get("description") or "" for name, path in paths.items()})


@tasks.command("show", epilog="Example: harness task show paysim")
@with_options(TaskOptions)
def show_task(task: TaskName, **options: Any) -> None:
    """Print a task in full, with its features and the sizes of its split if the data is local."""
    import yaml

    from harness.methods.plugins.loading import load_plugins
    from harness.report.formats import use_utf8
    from harness.running.dataset import Dataset
    from harness.running.tasks import resolve_task
    from harness.studies.reducts import describe_reducts

    reducts = options.pop("reducts", False)
    experiment = parse_experiment(Experiment, task, options)
    load_plugins(experiment.plugin)
    resolved = resolve_task(experiment)
    comments = []
    if reducts or experiment.data or resolved.source.path or resolved.source.simulate:
        dataset = Dataset(experiment)
        resolved = dataset.task
        comments = dataset.describe() + dataset.warnings()
        comments.append(f"Features: {', '.join(dataset.table.features.columns)}")
        if reducts:
            comments += describe_reducts(dataset, experiment.train_rows)
    values = resolved.model_dump(mode="json", exclude_none=True)
    values = {key: values[key] for key in ("name", "description", "source", "label")} | values
    use_utf8(sys.stdout)
    print(printable(yaml.safe_dump(values, sort_keys=False, allow_unicode=True)), end="")
    for comment in comments:
        print(printable(f"# {' '.join(comment.split())}"))


@tasks.command("new", epilog="Example: harness task new claims.csv --label fraud_reported")
@with_options(DataOptions)
def new_task(
    name: Annotated[
        str, _argument("NAME|FILE", "A data file to describe, or the new task's name or path.")
    ],
    like: Annotated[str | None, typer.Option(metavar="NAME", help="A task to extend.")] = None,
    **options: Any,
) -> None:
    """Write a commented task file to edit, as ./tasks/NAME.yaml. A data file needs --label."""
    from harness.data.task import STARTER

    if options or (Path(name).is_file() and Path(name).suffix not in YAML_SUFFIXES):
        from harness.studies.task_file import write_task

        print(printable(str(write_task(name, options))))
        return
    content = STARTER
    if like:
        parent = like if like in TASKS.all() else str(TASKS.find(like).resolve())
        content = f"extends: {json.dumps(parent)}\n"
    print(TASKS.create(name, content))


def _print_list(summaries: dict[str, str], indent: str = "") -> None:
    width = max(map(len, summaries), default=0)
    for name, summary in summaries.items():
        print(printable(f"{indent}{name:{width}}  {summary}".rstrip()))
