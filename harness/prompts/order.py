"""Static analysis of which columns a template reads before `answer`, and which only after it.

The prompt for the row being scored ends at the answer, so the model never sees a column that is
written only after it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from jinja2 import TemplateSyntaxError, nodes

from harness.prompts.answer import is_answer


class _Marker(Enum):
    ANSWER = auto()
    WHOLE_ROW = auto()


_Read = tuple[str | _Marker, int]  # a column's key or a marker, and the line that reads it


@dataclass(frozen=True)
class _Macro:
    node: nodes.Macro
    # Keyed by the arguments' reads. Uncached, macros that call others twice take exponential time.
    cached_reads: dict[str, list[_Read]] = field(default_factory=dict)


_Scope = dict[str, list[_Read] | _Macro]


@dataclass(frozen=True)
class ColumnOrder:
    named_before_answer: set[str]  # the keys that the template names before the answer
    uncertain: bool  # whether cells may follow the answer; only rendering shows which do


def late_column_message(subject: str) -> str:
    return (
        f"{subject} is written only after `{{{{ answer }}}}`. The prompt ends at the answer of the"
        " row being scored, so the model would never see it there. Move it before the answer."
    )


def check_order(top_level: list[nodes.Node], example: list[nodes.Node]) -> ColumnOrder:
    """Raise a syntax error if a column is certainly read only after the answer."""
    scope: _Scope = {}
    _reads_of_all(top_level, scope)  # this binds the top-level macros and variables
    reads = _reads_of_all(example, scope)
    answers = _answer_positions(reads)
    if not answers:
        return ColumnOrder(set(), uncertain=False)
    # Each branch of an `if` may print its own answer, so only reads after the last one are errors.
    before_answer = {item for item, _ in reads[: answers[-1]]}
    for item, line in reads[answers[-1] + 1 :]:
        if item not in before_answer and _Marker.WHOLE_ROW not in before_answer:
            subject = f"'{item}'" if isinstance(item, str) else "the row"
            raise TemplateSyntaxError(late_column_message(subject), line)
    named = {item for item, _ in reads[: answers[0]] if isinstance(item, str)}
    return ColumnOrder(named, uncertain=answers[0] < len(reads) - 1)


def _answer_positions(reads: list[_Read]) -> list[int]:
    return [index for index, (item, _) in enumerate(reads) if item is _Marker.ANSWER]


def _reads_of_all(body: Iterable[nodes.Node], scope: _Scope) -> list[_Read]:
    """Return the reads in output order, without duplicates, which variables could multiply."""
    reads = [read for node in body for read in _reads(node, scope)]
    answers = _answer_positions(reads)
    bounds = [0, *answers[:1], *answers[-1:], len(reads)]
    return [read for start, stop in pairwise(bounds) for read in dict.fromkeys(reads[start:stop])]


def _reads(node: nodes.Node, scope: _Scope) -> list[_Read]:
    """Return a node's reads. A variable's columns count where it is used, not where it is set."""
    match node:
        case nodes.Getattr(node=nodes.Name(name="row"), attr=key) if "row" not in scope:
            return [(key, node.lineno)]
        case nodes.Getitem(node=nodes.Name(name="row"), arg=nodes.Const(value=str(key))):
            return [(key, node.lineno)]
        case nodes.Call(node=nodes.Getattr(node=nodes.Name(name="row"))):
            return [(_Marker.WHOLE_ROW, node.lineno)]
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
            return reads + body_reads + reads  # the next iteration reads after the whole body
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
        return [(item, node.lineno) for item, _ in bound] if isinstance(bound, list) else []
    if is_answer(node):
        return [(_Marker.ANSWER, node.lineno)]
    return [(_Marker.WHOLE_ROW, node.lineno)] if node.name == "row" else []


def _reads_of_macro(call: nodes.Call, name: str, scope: _Scope) -> list[_Read]:
    macro = scope[name]
    assert isinstance(macro, _Macro)
    parameters = [parameter.name for parameter in macro.node.args]
    passed = dict(zip(parameters, call.args, strict=False))
    passed |= {keyword.key: keyword.value for keyword in call.kwargs}
    arguments = {parameter: _reads(value, scope) for parameter, value in passed.items()}
    arguments["varargs"] = _reads_of_all(call.args[len(parameters) :], scope)
    key = repr(arguments)
    if key not in macro.cached_reads:
        macro_scope = {**scope, **arguments, name: []}  # a recursive call adds nothing
        macro.cached_reads[key] = _reads_of_all(macro.node.body, macro_scope)
    return macro.cached_reads[key]


def _bind(target: nodes.Node, reads: list[_Read], scope: _Scope) -> None:
    """Add reads to a variable. Earlier ones stay, as a branch or namespace may still hold them."""
    for node in (target, *target.find_all(nodes.Name)):
        if isinstance(node, nodes.Name | nodes.NSRef):
            earlier = scope.get(node.name)
            earlier_reads = earlier if isinstance(earlier, list) else []
            scope[node.name] = list(dict.fromkeys(earlier_reads + reads))
