"""A cell acts as its value and prints in its column's format. A row holds cells."""

import operator
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from harness.prompts.text import Text, marked

if TYPE_CHECKING:
    from harness.prompts.cells import ColumnInfo

_FIELDS = ("_stored", "column", "text", "trace")


class MissingValueError(Exception):
    """Not a TypeError or a ValueError, which Jinja's filters would turn into a default."""


class Cell:
    """What every kind of cell has. `make_cell` chooses the kind."""

    __slots__ = ()
    column: "ColumnInfo"
    text: str
    _stored: Any
    trace: int | None  # the column's number, when its text is to be found again

    @property
    def name(self) -> str:
        return traced(self.column.name, self.trace)

    @property
    def deviation(self) -> float:
        """Standard deviations above the training rows' mean; 0 for anything but a number."""
        if not isinstance(self._stored, float):
            return 0.0
        mean, spread = self.column.spread
        return (self._stored - mean) / spread if spread > 0 else 0.0

    @property
    def meaning(self) -> str:
        return self.column.meaning

    @property
    def missing(self) -> bool:
        return self._stored is None

    @property
    def value(self) -> Any:
        """A plain number, a time, one line of text, or none."""
        return self.text if isinstance(self._stored, str) else self._stored

    def __str__(self) -> str:
        return self.text if self.trace is None else marked(self.text, self.trace)

    __repr__ = __str__  # for a list of cells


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
    """Not a subclass of datetime, whose methods would return cells without a column."""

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
        return traced(self._stored.strftime(pattern), self.trace)


class MissingCell(Cell):
    """It is false and equals none. Whatever needs a value is an error."""

    __slots__ = _FIELDS

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return plain(other) is None

    def __hash__(self) -> int:
        return hash(None)

    def __format__(self, specification: str) -> str:
        return self._refuse() if specification else str(self)

    def _advice(self) -> str:
        key = self.column.key
        cell = f"row.{key}" if key.isidentifier() else f"row[{key!r}]"
        return (
            f"'{key}' is missing in a row, and this line needs its value. Guard it with"
            f" `{{% if {cell} is not none %}}`, or give it a value with `{cell} | default(...)`."
        )

    def _refuse(self, *_: Any) -> NoReturn:
        raise MissingValueError(self._advice())

    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse
    __neg__ = __pos__ = __abs__ = __round__ = __int__ = __float__ = __index__ = _refuse
    __len__ = __iter__ = __contains__ = __getitem__ = _refuse


def make_cell(column: "ColumnInfo", text: str, value: Any, trace: int | None = None) -> Cell:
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
    return make_cell(cell.column, cell.text, cell._stored, trace)


def traced(text: str, trace: int | None) -> str:
    """Text that prints with its column's marks, and compares without them."""
    return text if trace is None else Text(text, text, trace)


def plain(value: Any) -> Any:
    """The real value of a cell. It is not escaped, so it must not be printed."""
    return value._stored if isinstance(value, Cell | Text) else value


class Row:
    """Loops over its cells, and gives one by its column's key: `row.amount`, `row["a b"]`.

    It has no public attribute, so a column may have any name.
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
    """A row as a dict of its cells by key. Anything else stays as it is."""
    return {cell.column.key: cell for cell in value} if isinstance(value, Row) else value
