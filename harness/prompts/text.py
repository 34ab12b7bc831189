"""Text from a table: it compares as its real value, and prints as one safe line."""

import operator
import re
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, Self

ANSWER, BREAK, SLOT = "\ue000", "\ue001", "\ue002"  # private-use marks; `one_line` escapes them
TRACE = re.compile("\ue003(\\d+)\ue004(.*?)\ue005", re.DOTALL)  # what `marked` writes
_UNPRINTED = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ue000-\ue002]")
# These use the printed text: the sandbox must recognise `format`, and bytes cannot be escaped.
_ON_PRINTED_TEXT = {"encode", "format", "format_map", "maketrans"}


def one_line(text: str) -> str:
    """A line break or control character becomes its backslash escape."""
    return _UNPRINTED.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def marked(text: str, trace: int | None) -> str:
    """The text between marks that hold its column's number, if there is one."""
    return text if trace is None else f"\ue003{trace}\ue004{text}\ue005"


def _unescaped(value: Any) -> Any:
    if isinstance(value, tuple):  # as in `startswith((a, b))`
        return tuple(map(_unescaped, value))
    return value._stored if isinstance(value, Text) else value


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[["Text", Any], Any]:
    def method(self: "Text", other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        return compare(self._stored, _unescaped(other))

    return method


class Text(str):
    """The string itself is the escaped text, so code that ignores this class prints it safely."""

    __slots__ = ("_stored", "text", "trace")
    _stored: Any  # the real value
    text: str
    trace: int | None  # the column's number, when its text is to be found again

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
        return map(self._derived, self._stored)

    def __getitem__(self, index: Any) -> Any:
        return self._derived(self._stored[index])

    def __add__(self, other: Any) -> Any:
        return _concatenated(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _concatenated(other, self) if isinstance(other, str) else NotImplemented

    def __str__(self) -> str:
        return marked(self.text, self.trace)

    def __repr__(self) -> str:
        return marked(repr(self._stored), self.trace)

    def _derived(self, result: Any) -> Any:
        """What was computed from the real value, with its strings made safe again."""
        if isinstance(result, str):
            return Text(one_line(result), result, self.trace)
        if isinstance(result, list | tuple):
            return type(result)(map(self._derived, result))
        return result


def _concatenated(left: str, right: str) -> Text:
    """A line break that the template itself adds stays one."""
    return Text(str(left) + str(right), _unescaped(left) + _unescaped(right))


def _on_real_value(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def apply(self: Text, *arguments: Any, **options: Any) -> Any:
        return self._derived(method(self._stored, *_unescaped(arguments), **options))

    return apply


def _on_printed_text(name: str) -> property:
    return property(lambda self: getattr(str(self), name))


for _name in vars(str):
    if _name in _ON_PRINTED_TEXT:
        setattr(Text, _name, _on_printed_text(_name))
    elif not _name.startswith("_"):
        setattr(Text, _name, _on_real_value(getattr(str, _name)))
