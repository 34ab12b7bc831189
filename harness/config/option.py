"""How an option is declared. Flags, YAML keys and Python keywords all come from the declaration."""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import get_annotations
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import ConfigDict, Field

from harness.files import Strict

# The order of the help, after the subjects that belong to one command.
_SHARED_SUBJECTS = (
    "Methods",
    "Columns",
    "Data and split",
    "Evaluation",
    "Language models",
    "Running language models",
    "Reading the file",
    "Parallel execution",
    "Output",
)


class Options(Strict):
    """A group of options. Each field is declared with `option`."""

    # A command builds the validators of its own options only, which keeps `--help` quick.
    model_config = ConfigDict(protected_namespaces=(), defer_build=True)

    subject: ClassVar[str] = "Options"  # The heading of this class's own fields in the help.
    unused: ClassVar[tuple[str, ...]] = ()  # Inherited options that the command has no use for.


def option(
    default: Any,
    help: str,
    *,
    example: Any,
    metavar: str = "",
    flags: Sequence[str] = (),
    choices: Any = None,
    default_text: str = "",
    subject: str = "",
    takes_several: bool = True,
    hidden: bool = False,
    **constraints: Any,
) -> Any:
    """Declare an option.

    `flags` replace the flag that is made from the option's name. `choices` is a Literal of the
    values to offer, if the type does not list them. `default_text` describes a default that
    depends on the run. `takes_several` is False for a list of which a command takes only one
    value. `constraints` go to `pydantic.Field`.
    """
    details: dict[str, Any] = {
        "metavar": metavar,
        "flags": tuple(flags),
        "choices": get_args(choices),
        "default_text": default_text,
        "subject": subject,
        "takes_several": takes_several,
        "hidden": hidden,
    }
    return Field(
        default, description=help, examples=[example], json_schema_extra=details, **constraints
    )


def changed(group: type[Options], name: str, **changes: Any) -> Any:
    """Declare an inherited option again, with a command's own default or help."""
    field = group.model_fields[name]
    declared: Any = field.json_schema_extra
    arguments = declared | {
        "default": field.default,
        "help": field.description,
        "example": (field.examples or [None])[0],
        "choices": None,
        "validation_alias": field.validation_alias,
    }
    redeclared = option(**arguments | changes)
    redeclared.metadata = list(field.metadata)
    return redeclared


def flag(name: str) -> str:
    """The command-line flag for an option's name."""
    return f"--{name.replace('_', '-')}"


@dataclass(frozen=True)
class OptionHelp:
    """What the command line and the docstrings need to know about one option."""

    name: str
    value_type: Any  # Of one value, if the option is a list.
    is_list: bool
    default: Any
    description: str
    example: Any
    metavar: str
    flags: tuple[str, ...]
    choices: tuple[str, ...]
    default_text: str
    subject: str
    takes_several: bool
    hidden: bool

    @property
    def help(self) -> str:
        """The description, followed by the choices and the default."""
        values = self.default if isinstance(self.default, list) else [self.default]
        is_empty = self.default is None or self.default == {} or isinstance(self.default, bool)
        default = self.default_text or ("" if is_empty else ", ".join(map(str, values)))
        sentences = [self.description]
        if self.choices:
            sentences.append(f"One of: {', '.join(self.choices)}.")
        if default:
            sentences.append(f"Default: {default}.")
        return " ".join(sentences)


def describe_options(options: type[Options]) -> list[OptionHelp]:
    """The options of a command, subject by subject."""
    described: dict[str, tuple[bool, OptionHelp]] = {}
    for group in options.__mro__:
        subject = getattr(group, "subject", "")
        for name in get_annotations(group):
            field = options.model_fields.get(name)
            if field and field.description and name not in options.unused:
                entry = _describe(options, name, subject)
                described.pop(name, None)  # A redeclared option keeps its original place.
                described[name] = entry.subject != subject, entry

    def place(item: tuple[bool, OptionHelp]) -> tuple[int, bool]:
        is_from_other_group, entry = item
        is_shared = entry.subject in _SHARED_SUBJECTS
        return _SHARED_SUBJECTS.index(entry.subject) if is_shared else -1, is_from_other_group

    return [entry for _, entry in sorted(described.values(), key=place)]


def _describe(options: type[Options], name: str, subject: str) -> OptionHelp:
    field = options.model_fields[name]
    details: Any = field.json_schema_extra
    value_type = _bare_type(field.annotation)
    is_list = get_origin(value_type) is list
    if is_list:
        value_type = _bare_type(get_args(value_type)[0])
    choices = details["choices"]
    if get_origin(value_type) is Literal:
        choices = get_args(value_type)
        value_type = str
    return OptionHelp(
        name=name,
        value_type=get_origin(value_type) or value_type,
        is_list=is_list,
        default=field.default,
        description=field.description or "",
        example=(field.examples or [None])[0],
        **details | {"choices": choices, "subject": details["subject"] or subject},
    )


def _bare_type(annotation: Any) -> Any:
    """The type without its validators, and without None."""
    if get_origin(annotation) is Annotated:
        return _bare_type(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = [member for member in get_args(annotation) if member is not NoneType]
        return _bare_type(members[0]) if len(members) == 1 else Any
    return annotation
