"""The commands for template files and task files: list, show and new."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import harness
from harness.cli.options import DATA, MODEL, Rows, TaskName, with_options
from harness.errors import printable

templates = typer.Typer(
    help="List, inspect and write templates.",
    epilog="Example: harness template list",
    no_args_is_help=True,
)
tasks = typer.Typer(
    help="List, inspect and write tasks.", epilog="Example: harness task list", no_args_is_help=True
)

NewName = Annotated[str, typer.Argument(metavar="NAME", help="A name, or the path to write.")]


@templates.command("list", epilog="Example: harness template list")
def list_templates() -> None:
    """List the built-in templates and those in ./templates."""
    from harness.files import TEMPLATES, read_text
    from harness.prompts.template import Template

    _print_list({name: Template(p, read_text(p)).summary for name, p in TEMPLATES.all().items()})


@templates.command("show", epilog="Example: harness template show markdown simulated -k 4")
@with_options(Data=DATA, Model=MODEL)
def show_template(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A template's name or file.")],
    task: TaskName,
    shots: Annotated[str, typer.Option("-k", "--shots", metavar="K")] = "4",
    seed: Annotated[int, typer.Option(min=0)] = 0,
    row: Rows = None,
    format: Literal["text", "json"] = "text",
    **options: Any,
) -> None:
    """Print the exact prompt that a run would use."""
    from harness.report.formats import use_utf8

    records = harness.show_prompts(name, task, shots=shots, seed=seed, rows=row or (), **options)
    if format == "json":
        print(json.dumps(records))
        return
    use_utf8(sys.stdout)
    for record in records:
        print(f"Row {record['row']}, {len(record['token_ids']):,} tokens:", file=sys.stderr)
        print(printable(record["prompt"]), flush=True)


@templates.command("new", epilog="Example: harness template new brief")
def new_template(
    name: NewName,
    like: Annotated[str | None, typer.Option(metavar="NAME", help="A template to copy.")] = None,
) -> None:
    """Write a working template to edit, as ./templates/NAME.jinja."""
    from harness.files import TEMPLATES
    from harness.prompts.template import STARTER, Template

    path = TEMPLATES.create(name, Template.load(like).source if like else STARTER)
    print(path)
    print(f"Try it with: harness template show {path} simulated", file=sys.stderr)


@tasks.command("list", epilog="Example: harness task list")
def list_tasks() -> None:
    """List the built-in tasks and those in ./tasks."""
    from harness.files import TASKS, read_yaml

    _print_list({name: read_yaml(p).get("description") or "" for name, p in TASKS.all().items()})


@tasks.command("show", epilog="Example: harness task show paysim")
@with_options(Data=DATA)
def show_task(
    task: TaskName,
    reducts: Annotated[
        bool, typer.Option("--reducts", help="Also the training rows' rough-set reducts and core.")
    ] = False,
    **options: Any,
) -> None:
    """Print a task in full, and the size of its split if the data is at hand."""
    import yaml

    from harness.report.formats import use_utf8
    from harness.running.dataset import Dataset
    from harness.running.experiment import make_request
    from harness.studies.reducts import describe_reducts

    request = make_request(task, options)
    resolved, data = request.resolve_task()
    at_hand = data or resolved.source.path or resolved.source.simulate
    bench = Dataset(request) if at_hand or reducts else None
    values = (bench.task if bench else resolved).model_dump(mode="json", exclude_none=True)
    use_utf8(sys.stdout)
    print(printable(yaml.safe_dump(values, sort_keys=False, allow_unicode=True)), end="")
    if bench:
        lines = [*bench.describe(), f"Features: {', '.join(bench.table.features.columns)}"]
        for line in lines + (describe_reducts(bench) if reducts else []):
            print(printable(f"# {' '.join(line.split())}"))


@tasks.command("new", epilog="Example: harness task new claims.csv --label fraud_reported")
@with_options(Data={name: option for name, option in DATA.items() if name != "train_rows"})
def new_task(
    name: Annotated[str, typer.Argument(metavar="NAME|FILE", help="A name, a path, or a table.")],
    like: Annotated[str | None, typer.Option(metavar="NAME", help="A task to extend.")] = None,
    **options: Any,
) -> None:
    """Write a commented task file to edit, as ./tasks/NAME.yaml. A table needs its --label."""
    from harness.data.task import STARTER
    from harness.files import TASKS

    if options or (Path(name).is_file() and Path(name).suffix not in (".yaml", ".yml")):
        from harness.studies.task_file import write_task

        print(printable(str(write_task(name, options))))
        return
    if like:
        like = like if like in TASKS.all() else str(TASKS.find(like).resolve())
    print(TASKS.create(name, f"extends: {json.dumps(like)}\n" if like else STARTER))


def _print_list(summaries: dict[str, str]) -> None:
    width = max(map(len, summaries))
    for name, summary in summaries.items():
        print(printable(f"{name:{width}}  {summary}"))
