"""Keeping lines and shots apart.

Jinja's `trim_blocks` drops the line break after every tag. That suits a tag on a line of its own,
but it joins a line of text that ends in `{% endif %}` to the next one.
"""

import re
from collections.abc import Iterator

from jinja2 import Environment, nodes

# A line break that is written only where the output would have none. It counts as whitespace, so
# `trim` removes it, and `one_line` escapes it, so no cell holds one.
SOFT_BREAK = "\x1e"
_NEEDLESS = re.compile(f"(?<![^\n{SOFT_BREAK}]){SOFT_BREAK}|{SOFT_BREAK}+(?=\n)")
_ENDS_A_LINE = {"endfor", "endif", "endwith", "endfilter", "endcall", "set", "comment", "raw"}
# The next tag strips whitespace, or it ends text that is to be used within a line.
_JOINS_LINES = re.compile(r"\s*(\{[{%#]-|\{%\+?\s*end(macro|set|call)\b)")


def add_soft_breaks(environment: Environment, source: str) -> str:
    """The source, with a soft break after each tag that ends a line of text."""
    lines = re.split(r"\r\n|\r|\n", source)
    for number in _lines_ending_in_tags(environment, source):
        following = next((line for line in lines[number:] if line.strip()), "")
        if not _JOINS_LINES.match(following):
            lines[number - 1] += SOFT_BREAK + "{##}"  # the comment drops the real line break
    return "\n".join(lines)


def resolve_soft_breaks(text: str) -> str:
    if SOFT_BREAK not in text:
        return text
    return _NEEDLESS.sub("", text).replace(SOFT_BREAK, "\n")


def _lines_ending_in_tags(environment: Environment, source: str) -> Iterator[int]:
    text_line = 0  # the last line that wrote something
    tag = ""
    for line, kind, text in environment.lex(source):
        if kind == "variable_end" or (kind == "data" and text.strip()):
            text_line = line + text.rstrip().count("\n")
        elif kind == "block_begin":
            tag = ""
        elif kind == "name":
            tag = tag or text
        elif kind in ("block_end", "comment_end", "raw_end"):
            name = tag if kind == "block_end" else kind.removesuffix("_end")
            trimmed = text.endswith("\n") and not text.rstrip().endswith(("-%}", "-#}"))
            if trimmed and line == text_line and name in _ENDS_A_LINE:
                yield line


def begins_with_whitespace(body: list[nodes.Node]) -> bool:
    """Whether a block parts itself from the text before it, whatever the row."""
    first = next((node for node in body if not isinstance(node, nodes.Assign | nodes.Macro)), None)
    if not isinstance(first, nodes.Output) or not isinstance(first.nodes[0], nodes.TemplateData):
        return False
    return first.nodes[0].data.lstrip(SOFT_BREAK)[:1].isspace()
