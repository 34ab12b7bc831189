"""The cells and rows that templates see. A cell acts as its value but prints formatted."""

import operator
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from harness.prompts.text import Text, add_trace_markers

if TYPE_CHECKING:
    from harness.prompts.cells import ColumnInfo

_FIELDS = ("_stored", "column", "text", "trace")


class MissingValueError(Exception):
    """Raised when a template needs a value that is missing.

    It is neither a TypeError nor a ValueError, because Jinja's filters turn those into a default.
    """


class Cell:
    """The base class of all cells. `make_cell` chooses the subclass."""

    __slots__ = ()
    column: ColumnInfo
    text: str
    _stored: Any
    trace: int | None  # the column's index, if its text is being traced through the output

    @property
    def name(self) -> str:
        return trace_text(self.column.name, self.trace)

    @property
    def deviation(self) -> float:
        """The value's z-score relative to the training rows, or 0 if it is not a number."""
        if not isinstance(self._stored, float):
            return 0.0
        mean, std = self.column.spread
        return (self._stored - mean) / std if std > 0 else 0.0

    @property
    def meaning(self) -> str:
        return self.column.meaning

    @property
    def missing(self) -> bool:
        return self._stored is None

    @property
    def value(self) -> Any:
        """The value as a plain number, a datetime, one line of text, or None."""
        return self.text if isinstance(self._stored, str) else self._stored

    def __str__(self) -> str:
        return self.text if self.trace is None else add_trace_markers(self.text, self.trace)

    __repr__ = __str__  # so that cells in a printed list keep their format


class TextCell(Text, Cell):
    __slots__ = ("column",)


class NumberCell(Cell, float):
    __slots__ = _FIELDS

    def __index__(self) -> int:
        """Tables hold counts as floats, and `names[row.weekday]` should still work."""
        if not self.is_integer():
            raise ValueError(f"'{self.column.key}' is not a whole number here. Add `| int`.")
        return int(self)


def _on_values(operation: Callable[[Any, Any], Any]) -> Callable[[Cell, Any], Any]:
    def method(self: Cell, other: Any) -> Any:
        return operation(self._stored, other._stored if isinstance(other, TimeCell) else other)

    return method


class TimeCell(Cell):
    """A cell that delegates to a datetime.

    It is not a subclass of datetime, whose methods would then return cells without a column.
    """

    __slots__ = _FIELDS

    __eq__ = _on_values(operator.eq)
    __lt__ = _on_values(operator.lt)
    __le__ = _on_values(operator.le)
    __gt__ = _on_values(operator.gt)
    __ge__ = _on_values(operator.ge)
    __add__ = __radd__ = _on_values(operator.add)
    __sub__ = _on_values(operator.sub)
    __rsub__ = _on_values(lambda time, other: other - time)

    def __hash__(self) -> int:
        return hash(self._stored)

    def __format__(self, pattern: str) -> str:
        return str(self.strftime(pattern) if pattern else self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._stored, name)

    def strftime(self, pattern: str) -> str:
        return trace_text(self._stored.strftime(pattern), self.trace)


class MissingCell(Cell):
    """A missing value. It is false and equals None, and any operation that needs a value raises."""

    __slots__ = _FIELDS

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return raw_value(other) is None

    def __hash__(self) -> int:
        return hash(None)

    def __format__(self, specification: str) -> str:
        return self._raise_missing() if specification else str(self)

    def _missing_message(self) -> str:
        key = self.column.key
        cell = f"row.{key}" if key.isidentifier() else f"row[{key!r}]"
        return (
            f"'{key}' is missing in a row, and this line needs its value. Guard it with"
            f" `{{% if {cell} is not none %}}`, or give it a value with `{cell} | default(...)`."
        )

    def _raise_missing(self, *_: Any) -> NoReturn:
        raise MissingValueError(self._missing_message())

    __lt__ = __le__ = __gt__ = __ge__ = _raise_missing
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _raise_missing
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = (
        _raise_missing
    )
    __neg__ = __pos__ = __abs__ = __round__ = __int__ = __float__ = __index__ = _raise_missing
    __len__ = __iter__ = __contains__ = __getitem__ = _raise_missing


def make_cell(column: ColumnInfo, text: str, value: Any, trace: int | None = None) -> Cell:
    """Create a cell of the class that matches the value's type."""
    cell: Cell
    if isinstance(value, str):
        cell = str.__new__(TextCell, text)
    elif value is None:
        cell = MissingCell()
    elif isinstance(value, datetime):
        cell = TimeCell()
    else:
        cell = NumberCell(value)
    cell.column = column
    cell.text = text
    cell._stored = value
    cell.trace = trace
    return cell


def with_trace(cell: Cell, trace: int | None) -> Cell:
    """Return a copy of the cell with another trace index."""
    return make_cell(cell.column, cell.text, cell._stored, trace)


def trace_text(text: str, trace: int | None) -> str:
    """Return text that prints with its column's trace markers but compares without them."""
    return text if trace is None else Text(text, text, trace)


def raw_value(value: Any) -> Any:
    """Return a cell's underlying value. It is not escaped, so it must not be printed."""
    return value._stored if isinstance(value, Cell | Text) else value


class Row:
    """One row of cells. It is iterable, and `row.amount` or `row["a b"]` looks a cell up by key.

    It has no public attributes, so a column may have any name.
    """

    def __init__(self, cells: list[Cell]) -> None:
        self._cells = cells

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._cells)

    def __reversed__(self) -> Iterator[Cell]:
        return reversed(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, key: Any) -> bool:
        return any(cell is key or cell.column.key == key for cell in self._cells)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice):
            return self._cells[key]
        for cell in self._cells:
            if cell.column.key == key:
                return cell
        raise KeyError(key)

    def __repr__(self) -> str:
        return ", ".join(f"{cell.name}: {cell}" for cell in self._cells)


def as_mapping(value: Any) -> Any:
    """Convert a row to a dict of its cells by key. Return any other value unchanged."""
    return {cell.column.key: cell for cell in value} if isinstance(value, Row) else value
