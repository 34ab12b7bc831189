"""Enforces that a template only prints `answer`, the placeholder for the label."""

from collections.abc import Iterator
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from harness.prompts.sandbox import Sandbox
from harness.prompts.text import ANSWER

_PRINT_ONLY_MESSAGE = (
    "`answer` only marks where the label goes, so it cannot be compared, tested, filtered or"
    " measured. Write `{{ answer }}` once, and choose its words with --set llm.labels=no,yes."
)
# These nodes pass a value on without inspecting it.
_PASS_THROUGH_NODES = (
    *(nodes.Output, nodes.Concat, nodes.Add, nodes.List, nodes.Tuple, nodes.Keyword),
    *(nodes.Assign, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock, nodes.With, nodes.Macro),
)
_CAPTURING_NODES = (nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock, nodes.Macro)
_JOINING_FUNCTIONS = {"format", "join"}
_LAYOUT_FILTERS = {"indent", "join", "safe", "string", "trim"}  # these do not alter a label


def is_answer(node: Any) -> bool:
    return isinstance(node, nodes.Name) and node.name == "answer" and node.ctx == "load"


def answer_lines(tree: nodes.Node) -> list[int]:
    """Return the line number of each use of `answer`."""
    return [node.lineno for node in tree.find_all(nodes.Name) if is_answer(node)]


def guard_answer(sandbox: Sandbox, tree: nodes.Template) -> None:
    """Reject any expression that inspects `answer`.

    Direct uses fail at compile time. If the placeholder is passed through variables or macros,
    checks are added to the syntax tree and fail at render time.
    """
    for parent in tree.find_all(nodes.Node):
        for field in _fields_read(parent):
            for child in parent.iter_child_nodes(only=(field,)):
                if is_answer(child):
                    raise TemplateSyntaxError(_PRINT_ONLY_MESSAGE, child.lineno)
    if not _is_used_indirectly(tree):
        return
    for parent in list(tree.find_all(nodes.Node)):
        if isinstance(parent, nodes.Filter):
            if parent.name in _LAYOUT_FILTERS:
                continue
            if parent.node is None:  # a `{% filter %}` block, whose input is its own text
                parent.node = sandbox.apply_node(_reject_answer, None, parent.lineno)
        for field in _fields_read(parent):
            setattr(parent, field, _add_guard(sandbox, getattr(parent, field)))


def _fields_read(node: nodes.Node) -> tuple[str, ...]:
    """Return the fields whose values a node inspects rather than just passes on."""
    if isinstance(node, _PASS_THROUGH_NODES):
        return ()
    if isinstance(node, nodes.CondExpr):
        return ("test",)
    if isinstance(node, nodes.Mod):
        return ("left",)
    if isinstance(node, nodes.Filter) and node.name in _JOINING_FUNCTIONS:
        return ("node",)
    if isinstance(node, nodes.Call):
        calls_macro = isinstance(node.node, nodes.Name)
        if calls_macro or getattr(node.node, "attr", None) in _JOINING_FUNCTIONS:
            return ()
    return node.fields


def _is_used_indirectly(tree: nodes.Template) -> bool:
    """Return whether `answer` is used anywhere other than directly in the output."""
    printed = sum(map(is_answer, _printed_directly(tree)))
    return printed < len(answer_lines(tree))


def _printed_directly(node: nodes.Node) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.Output):
        yield from node.nodes
    elif not isinstance(node, _CAPTURING_NODES):
        for child in node.iter_child_nodes():
            yield from _printed_directly(child)


def _add_guard(sandbox: Sandbox, child: Any) -> Any:
    if isinstance(child, list):
        return [_add_guard(sandbox, item) for item in child]
    if not isinstance(child, nodes.Expr) or isinstance(child, nodes.Slice):
        return child
    if getattr(child, "ctx", "load") != "load":  # an assignment target, such as a loop variable
        return child
    return sandbox.apply_node(_reject_answer, child, child.lineno)


def _reject_answer(value: Any) -> Any:
    if isinstance(value, list | tuple):
        for item in value:
            _reject_answer(item)
    elif isinstance(value, str) and ANSWER in str(value):
        raise ValueError(_PRINT_ONLY_MESSAGE)
    return value
