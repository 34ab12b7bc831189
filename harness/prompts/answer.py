"""`answer` marks where the label goes. A template may only print it, after the row's cells."""

from collections.abc import Iterator
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from harness.prompts.sandbox import Sandbox
from harness.prompts.text import ANSWER

_ONLY_PRINTED = (
    "`answer` only marks where the label goes, so it cannot be compared, tested, filtered or"
    " measured. Write `{{ answer }}` once, and choose its words with --set llm.labels=no,yes."
)
# These hand a value on without looking at it.
_CARRIERS = (
    *(nodes.Output, nodes.Concat, nodes.Add, nodes.List, nodes.Tuple, nodes.Keyword),
    *(nodes.Assign, nodes.AssignBlock, nodes.FilterBlock, nodes.CallBlock, nodes.With, nodes.Macro),
)
_CAPTURES = (nodes.AssignBlock, nodes.CallBlock, nodes.FilterBlock, nodes.Macro)
_JOINERS = {"format", "join"}
_LAYOUT_FILTERS = {"indent", "join", "safe", "string", "trim"}  # they leave a label as it is


def is_answer(node: Any) -> bool:
    return isinstance(node, nodes.Name) and node.name == "answer" and node.ctx == "load"


def answer_lines(tree: nodes.Node) -> list[int]:
    return [node.lineno for node in tree.find_all(nodes.Name) if is_answer(node)]


def guard_answer(sandbox: Sandbox, tree: nodes.Template) -> None:
    """Refuse a direct use now. Where the mark travels in other values, check those as they run."""
    for parent in tree.find_all(nodes.Node):
        for field in _fields_read(parent):
            for child in parent.iter_child_nodes(only=(field,)):
                if is_answer(child):
                    raise TemplateSyntaxError(_ONLY_PRINTED, child.lineno)
    if not _travels(tree):
        return
    for parent in list(tree.find_all(nodes.Node)):
        if isinstance(parent, nodes.Filter):
            if parent.name in _LAYOUT_FILTERS:
                continue
            if parent.node is None:  # it filters a block's text
                parent.node = sandbox.through(_without_answer, None, parent.lineno)
        for field in _fields_read(parent):
            setattr(parent, field, _guarded(sandbox, getattr(parent, field)))


def _fields_read(node: nodes.Node) -> tuple[str, ...]:
    """The fields of a node whose values it looks at."""
    if isinstance(node, _CARRIERS):
        return ()
    if isinstance(node, nodes.CondExpr):
        return ("test",)
    if isinstance(node, nodes.Mod):
        return ("left",)
    if isinstance(node, nodes.Filter) and node.name in _JOINERS:
        return ("node",)
    if isinstance(node, nodes.Call):
        calls_macro = isinstance(node.node, nodes.Name)
        if calls_macro or getattr(node.node, "attr", None) in _JOINERS:
            return ()
    return node.fields


def _travels(tree: nodes.Template) -> bool:
    """Whether the mark goes anywhere but straight to the output."""
    printed = sum(map(is_answer, _printed_directly(tree)))
    return printed < len(answer_lines(tree))


def _printed_directly(node: nodes.Node) -> Iterator[nodes.Node]:
    if isinstance(node, nodes.Output):
        yield from node.nodes
    elif not isinstance(node, _CAPTURES):
        for child in node.iter_child_nodes():
            yield from _printed_directly(child)


def _guarded(sandbox: Sandbox, child: Any) -> Any:
    if isinstance(child, list):
        return [_guarded(sandbox, item) for item in child]
    if not isinstance(child, nodes.Expr) or isinstance(child, nodes.Slice):
        return child
    if getattr(child, "ctx", "load") != "load":  # a loop's variable
        return child
    return sandbox.through(_without_answer, child, child.lineno)


def _without_answer(value: Any) -> Any:
    if isinstance(value, list | tuple):
        for item in value:
            _without_answer(item)
    elif isinstance(value, str) and ANSWER in str(value):
        raise ValueError(_ONLY_PRINTED)
    return value
