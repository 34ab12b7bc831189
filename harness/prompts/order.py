"""Which columns a template reads before the answer, and which only after it.

The row in question is cut at the answer, so a column that comes only after it is never seen.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from jinja2 import TemplateSyntaxError, nodes

from harness.prompts.answer import is_answer


class _Other(Enum):
    ANSWER = auto()
    WHOLE_ROW = auto()


_Read = tuple[str | _Other, int]  # a column's key or something else, and the line


@dataclass(frozen=True)
class _Macro:
    node: nodes.Macro
    # By the arguments' reads. Macros that call each other twice would take exponential time.
    known_reads: dict[str, list[_Read]] = field(default_factory=dict)


_Scope = dict[str, list[_Read] | _Macro]


@dataclass(frozen=True)
class ColumnOrder:
    named_early: set[str]  # the keys that the template names before the answer
    uncertain: bool  # cells may follow the answer, and only rendering shows which


def late_column_message(what: str) -> str:
    return (
        f"{what} is written only after `{{{{ answer }}}}`. The prompt ends at the answer of the"
        " row in question, so the model would never see it there. Move it before the answer."
    )


def check_order(top_level: list[nodes.Node], example: list[nodes.Node]) -> ColumnOrder:
    """Raise for a column that is certainly late."""
    scope: _Scope = {}
    _reads_of_all(top_level, scope)  # for its macros and variables
    reads = _reads_of_all(example, scope)
    answers = _answer_positions(reads)
    if not answers:
        return ColumnOrder(set(), uncertain=False)
    # Each branch of an `if` may have its own answer, so only what follows the last is surely late.
    early = {what for what, _ in reads[: answers[-1]]}
    for what, line in reads[answers[-1] + 1 :]:
        if what not in early and _Other.WHOLE_ROW not in early:
            subject = f"'{what}'" if isinstance(what, str) else "the row"
            raise TemplateSyntaxError(late_column_message(subject), line)
    named = {what for what, _ in reads[: answers[0]] if isinstance(what, str)}
    return ColumnOrder(named, uncertain=answers[0] < len(reads) - 1)


def _answer_positions(reads: list[_Read]) -> list[int]:
    return [at for at, (what, _) in enumerate(reads) if what is _Other.ANSWER]


def _reads_of_all(body: Iterable[nodes.Node], scope: _Scope) -> list[_Read]:
    """In the order of the output. Repeats are dropped, since variables could multiply them."""
    reads = [read for node in body for read in _reads(node, scope)]
    answers = _answer_positions(reads)
    cuts = [0, *answers[:1], *answers[-1:], len(reads)]
    return [read for start, stop in pairwise(cuts) for read in dict.fromkeys(reads[start:stop])]


def _reads(node: nodes.Node, scope: _Scope) -> list[_Read]:
    """A variable's columns count where it is used, not where it is set."""
    match node:
        case nodes.Getattr(node=nodes.Name(name="row"), attr=key) if "row" not in scope:
            return [(key, node.lineno)]
        case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(key))):
            return [(key, node.lineno)]
        case nodes.Call(node=nodes.Getattr(node=nodes.Name(name="row"))):
            return [(_Other.WHOLE_ROW, node.lineno)]
        case nodes.Call(node=nodes.Name(name=name)) if isinstance(scope.get(name), _Macro):
            return _reads_of_macro(node, name, scope)
        case nodes.Name(name=name):
            return _reads_of_name(node, scope)
        case nodes.Macro(name=name):
            scope[name] = _Macro(node)
        case nodes.Assign(target=target, node=value):
            _bind(target, _reads(value, scope), scope)
        case nodes.AssignBlock(target=target, body=body):
            _bind(target, _reads_of_all(body, scope), scope)
        case nodes.With(targets=targets, values=values, body=body):
            for target, value in zip(targets, values, strict=True):
                _bind(target, _reads(value, scope), scope)
            return _reads_of_all(body, scope)
        case nodes.For(target=target, iter=items):
            reads = _reads(items, scope)
            _bind(target, reads, scope)
            body_reads = _reads_of_all(node.iter_child_nodes(exclude=("target", "iter")), scope)
            return reads + body_reads + reads  # a later turn follows all of the body
        case nodes.Block() | nodes.Getattr(attr="name" | "meaning" | "column"):
            pass
        case nodes.Filter(name="length" | "count", node=nodes.Name(name="row")):
            pass
        case nodes.Operand(op="in" | "notin", expr=nodes.Name(name="row")):
            pass
        case _:
            return _reads_of_all(node.iter_child_nodes(), scope)
    return []


def _reads_of_name(node: nodes.Name, scope: _Scope) -> list[_Read]:
    if node.name in scope:
        bound = scope[node.name]
        return [(what, node.lineno) for what, _ in bound] if isinstance(bound, list) else []
    if is_answer(node):
        return [(_Other.ANSWER, node.lineno)]
    return [(_Other.WHOLE_ROW, node.lineno)] if node.name == "row" else []


def _reads_of_macro(call: nodes.Call, name: str, scope: _Scope) -> list[_Read]:
    macro = scope[name]
    assert isinstance(macro, _Macro)
    parameters = [parameter.name for parameter in macro.node.args]
    given = dict(zip(parameters, call.args, strict=False))
    given |= {keyword.key: keyword.value for keyword in call.kwargs}
    arguments = {parameter: _reads(value, scope) for parameter, value in given.items()}
    arguments["varargs"] = _reads_of_all(call.args[len(parameters) :], scope)
    key = repr(arguments)
    if key not in macro.known_reads:
        inner = {**scope, **arguments, name: []}  # a recursive call adds nothing
        macro.known_reads[key] = _reads_of_all(macro.node.body, inner)
    return macro.known_reads[key]


def _bind(target: nodes.Node, reads: list[_Read], scope: _Scope) -> None:
    """An earlier value is kept too, since a branch or a namespace may still hold it."""
    for node in (target, *target.find_all(nodes.Name)):
        if isinstance(node, nodes.Name | nodes.NSRef):
            earlier = scope.get(node.name)
            known = earlier if isinstance(earlier, list) else []
            scope[node.name] = list(dict.fromkeys(known + reads))
