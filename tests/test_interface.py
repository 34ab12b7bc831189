"""Each option is defined once, and reaches the flags, experiment files, Python and their help."""

import ast
import inspect
import logging
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from support import cli, experiment

import harness
from harness.cli import app
from harness.config import commands, results, studies
from harness.config.data import ColumnOptions, FileOptions
from harness.config.experiment import Experiment, parse_options
from harness.config.option import describe_options, flag
from harness.data.task import Task
from harness.engines import backends
from harness.evaluation.catalogue import METRICS
from harness.methods.registry import LEARNERS, VIEWS

COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = {
    "run": commands.RunOptions,
    "fit": commands.FitOptions,
    "predict": commands.LoadAndPredictOptions,
    "reproduce": commands.ReproduceOptions,
    "explain": commands.ExplainOptions,
    "show_prompts": commands.PromptOptions,
    "environment": commands.EnvironmentOptions,
    "bandit": studies.BanditOptions,
    "stream": studies.StreamOptions,
    "load": results.TableOptions,
    "export": results.ExportOptions,
    "write_report": results.ReportOptions,
}
QUICK = {"method": "naive-bayes", "shots": 8, "seeds": 1}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_functions_help_and_signature_list_every_option_with_an_example_that_is_valid(name):
    function = getattr(harness, name)
    assert ">>> " in function.__doc__
    for option in describe_options(FUNCTIONS[name]):
        if not option.hidden:
            assert option.name in inspect.signature(function).parameters
            assert f"Example: {option.name}={option.example!r}" in function.__doc__
            parse_options(FUNCTIONS[name], {option.name: option.example})


def test_flags_experiment_files_and_keywords_are_the_same_options():
    flags = {name for parameter in COMMANDS["run"].params for name in parameter.opts}
    options = describe_options(Experiment)
    assert len(options) > 35 and {flag(option.name) for option in options} <= flags
    examples = {option.name: option.example for option in options}
    Path("all.yaml").write_text(yaml.safe_dump(examples | {"task": "simulated"}))
    from_file, from_keywords = experiment("all.yaml"), experiment(**examples)
    for name in examples.keys() - {"set"}:  # A method's settings give YAML's text its type.
        assert getattr(from_file, name) == getattr(from_keywords, name), name


def test_the_help_names_every_metric():
    assert set(METRICS) <= set(
        re.findall(r"\w+", commands.RunOptions.model_fields["metric"].description)
    )


def test_a_task_file_inherits_the_data_options():
    shared = ColumnOptions.model_fields.keys() | FileOptions.model_fields.keys()
    assert shared <= Task.model_fields.keys() and shared & Task.__annotations__.keys() == {"label"}


def test_a_type_checker_sees_the_keywords_and_accepts_their_shorthands():
    Path("use.py").write_text(
        "import harness\nreveal_type(harness.run.__call__)\n"
        "harness.run('simulated', method='lightgbm', shots=4).head()\n"
    )
    root = Path(harness.__file__).parents[1]
    followed = "harness,harness.api.*,harness.config.*,harness.files,pydantic.*"
    Path("mypy.ini").write_text(
        f"[mypy]\nmypy_path={root}\nfollow_imports=skip\n[mypy-{followed}]\nfollow_imports=silent"
    )
    done = subprocess.run([sys.executable, "-m", "mypy", "use.py"], capture_output=True, text=True)
    assert "Success" in done.stdout and "test_rows: " in done.stdout, done.stdout


def test_every_flag_has_help_and_a_subject():
    groups = [x.commands.values() if hasattr(x, "commands") else [x] for x in COMMANDS.values()]
    for command in (command for group in groups for command in group):
        for parameter in command.params:
            assert parameter.help.endswith("."), (command.name, parameter.name)
            if len(command.params) > 5 and parameter.param_type_name == "option":
                assert parameter.rich_help_panel or parameter.name == "like"


def test_every_method_and_hyperparameter_is_described():
    for name, step in (LEARNERS | VIEWS).items():
        assert step.__doc__, name
        for parameter, field in step.Settings.model_fields.items():
            assert field.description, f"{name}.{parameter}"
    assert "lightgbm.max_depth" in cli("methods", "lightgbm").stdout
    assert all(name in cli("methods").stdout for name in ("gcn-dqn", "chi2"))


def test_the_version_the_names_and_shell_completion():
    assert cli("--version").stdout == f"tabular-harness {harness.__version__}\n"
    changelog = (Path(harness.__file__).parents[1] / "CHANGELOG.md").read_text()
    assert changelog.split("## ")[1].startswith(harness.__version__)
    assert set(dir(harness)) == {*harness.__all__, "__version__"}
    assert all(getattr(harness, name).__doc__ for name in harness.__all__)

    def complete(words):
        request = {"COMP_WORDS": words, "COMP_CWORD": str(len(words.split()) - 1)}
        return cli(env={"_HARNESS_COMPLETE": "complete_bash"} | request).stdout.split()

    assert complete("harness run x --test") == ["--test-rows"]
    assert complete("harness run x --split g") == ["group"]
    assert complete("harness run x -m ligh") == ["lightgbm"]


def test_a_script_can_quieten_or_redirect_the_messages(frame):
    def stderr(setup):
        code = f"import logging; {setup}; import harness; harness.run('simulated', **{QUICK})"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        assert done.returncode == 0 and not done.stdout
        return done.stderr

    assert stderr("logging.getLogger('harness').setLevel('WARNING')") == ""
    redirected = stderr("logging.basicConfig(format='LOG %(message)s')")
    assert redirected and all(line.startswith("LOG ") for line in redirected.splitlines())


def test_a_leak_is_a_warning_and_a_description_is_not(frame, caplog):
    harness.run(frame.assign(tell=frame["isFraud"] * 2.5), label="isFraud", **QUICK)
    warnings = [r.message for r in caplog.records if r.levelno == logging.WARNING]
    assert len(warnings) == 1 and "tell" in warnings[0] and len(caplog.records) > 2


def test_a_loaded_model_starts_its_engine_once(frame, tiny, monkeypatch):
    start, started = backends._start, []

    def watched(spec, spare_bytes):
        started.append(spec)
        return start(spec, spare_bytes)

    harness.fit("simulated", data=frame, method="llm", model=tiny, shots=4, out="model")
    monkeypatch.setattr(backends, "_start", watched)
    with harness.load_model("model") as model:
        batch = model.predict(frame[:3])["score"].tolist()
        singly = [model.predict(frame[row : row + 1])["score"].item() for row in range(3)]
        assert len(started) == 1 and singly == pytest.approx(batch, abs=0.05)
        model.predict(frame[:3], engine={"batch_tokens": 512})
        assert len(started) == 2
        copy = pickle.loads(pickle.dumps(model))
    assert copy.predict(frame[:3])["score"].tolist() == batch and len(started) == 3


def test_only_the_methods_package_asks_what_a_method_is():
    """Other code may choose a default by name, but neither compares names nor checks classes."""
    names = LEARNERS.keys() | VIEWS.keys()
    names -= {"column", "llm", "encoder"}  # These are also words for fields and families.
    classes = {base.__name__ for step in (LEARNERS | VIEWS).values() for base in step.__mro__}
    package = Path(harness.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("methods/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            is_class_check = getattr(getattr(node, "func", None), "id", "") in (
                "isinstance",
                "issubclass",
            )
            if isinstance(node, ast.Compare) or is_class_check:
                for part in ast.walk(node):
                    assert getattr(part, "id", None) not in classes - {"object"}, path
                    assert not (isinstance(part, ast.Constant) and part.value in names), path
