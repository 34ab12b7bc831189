"""Text from a table, which compares as its raw value but prints as one escaped line."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Self

# These markers are private-use characters. `one_line` escapes them, so no cell can contain one.
ANSWER = "\ue000"  # where the label goes
BREAK = "\ue001"  # where the text is split before it is tokenized
SLOT = "\ue002"  # where the row being scored goes in a chat template
TRACE = re.compile("\ue003(\\d+)\ue004(.*?)\ue005", re.DOTALL)  # see `add_trace_markers`
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ue000-\ue002]")
# These methods use the printed text, because the sandbox must be able to recognise `format`, and
# because bytes cannot be escaped afterwards.
_ON_PRINTED_TEXT = {"encode", "format", "format_map", "maketrans"}


def one_line(text: str) -> str:
    """Replace each line break or control character with its backslash escape."""
    return _UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def add_trace_markers(text: str, trace: int | None) -> str:
    """Wrap text in markers that carry the column index `trace`, unless that is None."""
    return text if trace is None else f"\ue003{trace}\ue004{text}\ue005"


def _unescaped(value: Any) -> Any:
    if isinstance(value, tuple):  # as in `startswith((a, b))`
        return tuple(map(_unescaped, value))
    return value._stored if isinstance(value, Text) else value


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Text, Any], Any]:
    def method(self: Text, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        return compare(self._stored, _unescaped(other))

    return method


class Text(str):
    """A string whose comparisons and methods use the raw value, but which prints escaped.

    The underlying `str` is the escaped text, so code that is unaware of this class still prints it
    safely.
    """

    __slots__ = ("_stored", "text", "trace")
    _stored: Any  # the raw, unescaped value
    text: str
    trace: int | None  # the column's index, if its text is being traced through the output

    def __new__(cls, text: str, stored: str, trace: int | None = None) -> Self:
        self = super().__new__(cls, text)
        self.text = text
        self._stored = stored
        self.trace = trace
        return self

    __eq__ = _comparison(operator.eq)
    __ne__ = _comparison(operator.ne)
    __lt__ = _comparison(operator.lt)
    __le__ = _comparison(operator.le)
    __gt__ = _comparison(operator.gt)
    __ge__ = _comparison(operator.ge)

    def __hash__(self) -> int:
        return hash(self._stored)

    def __contains__(self, part: Any) -> bool:
        return _unescaped(part) in self._stored

    def __len__(self) -> int:
        return len(self._stored)

    def __iter__(self) -> Iterator[str]:
        return map(self._wrap_result, self._stored)

    def __getitem__(self, index: Any) -> Any:
        return self._wrap_result(self._stored[index])

    def __add__(self, other: Any) -> Any:
        return _concatenate(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _concatenate(other, self) if isinstance(other, str) else NotImplemented

    def __str__(self) -> str:
        return add_trace_markers(self.text, self.trace)

    def __repr__(self) -> str:
        return add_trace_markers(repr(self._stored), self.trace)

    def _wrap_result(self, result: Any) -> Any:
        """Escape any strings in a result that was computed from the raw value."""
        if isinstance(result, str):
            return Text(one_line(result), result, self.trace)
        if isinstance(result, list | tuple):
            return type(result)(map(self._wrap_result, result))
        return result


def _concatenate(left: str, right: str) -> Text:
    """Join two strings without escaping a line break that the template itself adds."""
    return Text(str(left) + str(right), _unescaped(left) + _unescaped(right))


def _on_raw_value(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def apply(self: Text, *arguments: Any, **options: Any) -> Any:
        return self._wrap_result(method(self._stored, *_unescaped(arguments), **options))

    return apply


def _on_printed_text(name: str) -> property:
    return property(lambda self: getattr(str(self), name))


for _name in vars(str):
    if _name in _ON_PRINTED_TEXT:
        setattr(Text, _name, _on_printed_text(_name))
    elif not _name.startswith("_"):
        setattr(Text, _name, _on_raw_value(getattr(str, _name)))
