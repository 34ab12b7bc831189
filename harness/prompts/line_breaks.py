"""Restores the line breaks that Jinja would drop at the end of a line of text.

Jinja's `trim_blocks` drops the line break after every tag. That suits a tag on a line of its own,
but it joins a line of text that ends in `{% endif %}` to the next one.
"""

import re
from collections.abc import Iterator

from jinja2 import Environment, nodes

# A soft break becomes a line break only where the output would otherwise have none. The character
# counts as whitespace, so `trim` removes it. No cell contains it, because `one_line` escapes it.
SOFT_BREAK = "\x1e"
_REDUNDANT_BREAK = re.compile(f"(?<![^\n{SOFT_BREAK}]){SOFT_BREAK}|{SOFT_BREAK}+(?=\n)")
_LINE_ENDING_TAGS = {"endfor", "endif", "endwith", "endfilter", "endcall", "set", "comment", "raw"}
# This matches a tag that strips whitespace, or that closes text meant for use within a line.
_JOINS_LINES = re.compile(r"\s*(\{[{%#]-|\{%\+?\s*end(macro|set|call)\b)")


def add_soft_breaks(environment: Environment, source: str) -> str:
    """Return the source with a soft break after each tag that ends a line of text."""
    lines = re.split(r"\r\n|\r|\n", source)
    for number in _lines_ending_in_tags(environment, source):
        following = next((line for line in lines[number:] if line.strip()), "")
        if not _JOINS_LINES.match(following):
            lines[number - 1] += SOFT_BREAK + "{##}"  # the comment drops the real line break
    return "\n".join(lines)


def resolve_soft_breaks(text: str) -> str:
    """Drop the redundant soft breaks from rendered text and turn the rest into line breaks."""
    if SOFT_BREAK not in text:
        return text
    return _REDUNDANT_BREAK.sub("", text).replace(SOFT_BREAK, "\n")


def _lines_ending_in_tags(environment: Environment, source: str) -> Iterator[int]:
    text_line = 0  # the last source line that produced output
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
            if trimmed and line == text_line and name in _LINE_ENDING_TAGS:
                yield line


def begins_with_whitespace(body: list[nodes.Node]) -> bool:
    """Return whether a block's output starts with whitespace for every row."""
    first = next((node for node in body if not isinstance(node, nodes.Assign | nodes.Macro)), None)
    if not isinstance(first, nodes.Output) or not isinstance(first.nodes[0], nodes.TemplateData):
        return False
    return first.nodes[0].data.lstrip(SOFT_BREAK)[:1].isspace()
