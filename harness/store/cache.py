"""Slow work that cells share: what a model made of each row, and tuned weights."""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from harness.data.table import RowIds, Rows
from harness.store.disk import put, reading, replace
from harness.store.records import key_of

_PART_SECONDS = 10
_PART_BYTES = 4 << 20

Hashes = NDArray[np.integer[Any]]


class Outputs(NamedTuple):
    """What a model made of some rows, as (rows, width), and the tokens that each took."""

    rows: RowIds
    values: NDArray[Any]
    tokens: NDArray[np.int64]


class Cost:
    """Stored work counts what it took at the time, so no cell is cheap for running second."""

    def __init__(self) -> None:
        self.stored_seconds, self.tokens = 0.0, 0

    def seconds(self) -> float:
        return time.perf_counter() + self.stored_seconds

    @contextmanager
    def start_up(self) -> Iterator[None]:
        """Time that no row is charged for."""
        began = time.perf_counter()
        yield
        self.stored_seconds -= time.perf_counter() - began


@dataclass(frozen=True)
class CacheFile:
    _path: Path

    def read(self) -> bytes | None:
        with reading(self._path):
            return self._path.read_bytes() if self._path.exists() else None

    def exists(self) -> bool:
        return self._path.exists()

    def parsed(self, parse: Callable[[bytes], Any]) -> Any:
        """None if the slot is empty."""
        with reading(self._path):
            return None if (content := self.read()) is None else parse(content)

    def write(self, content: bytes) -> None:
        put(self._path, content)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


class Cache:
    """`scope` is the key of the data and its split."""

    def __init__(self, folder: Path, scope: str) -> None:
        self._folder, self._scope = folder, scope
        self.cost = Cost()

    def moved(self, folder: Path) -> "Cache":
        """A worker's own."""
        return Cache(folder, self._scope)

    def within(self, scope: Any) -> "Cache":
        """For outputs that depend on more than the data and its split."""
        narrower = copy(self)
        narrower._scope = key_of(self._scope, scope)
        return narrower

    def files(self, keys: list[Any], held: Container[str]) -> dict[str, bytes]:
        """The weights and outputs under these keys, for a worker that has the `held` ones."""
        folders = product(("models", "features"), (key_of(self._scope, key) for key in keys))
        paths = (path for own in folders for path in self._folder.joinpath(*own).glob("*.*"))
        names = (self._name(path) for path in paths if path.suffix != ".draft")
        return {name: (self._folder / name).read_bytes() for name in names if name not in held}

    def adopt(self, files: dict[str, bytes]) -> list[str]:
        """Returns their names here. A model's record comes last, as it marks it done."""
        names = []
        for name in sorted(files, key=lambda name: name.endswith(".json")):
            path = self._folder / name
            path = _next_part(path.parent) if name.startswith("features/") else path
            put(path, files[name])
            names.append(self._name(path))
        return names

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def slot(self, key: Any, name: str) -> CacheFile:
        return CacheFile(self._folder / "models" / key_of(self._scope, key) / name)

    def by_row(
        self, key: Any, rows: Rows, compute: Callable[[Rows], Iterator[Outputs]]
    ) -> Iterator[Outputs]:
        """Stored outputs, then new ones. A row is known by its values, so a changed one is new."""
        folder = self._folder / "features" / key_of(self._scope, key)
        wanted = _Wanted(rows)
        for path in sorted(folder.glob("*.parquet")):
            with reading(path):
                hashes = pq.read_table(path, columns=["hash"])["hash"].to_numpy()
                if not (used := wanted.lacks(hashes)).any():
                    continue
                part = pq.read_table(path).filter(used)
            self.cost.stored_seconds += float(part["seconds"].to_numpy().sum())
            values = part["values"].combine_chunks().flatten().to_numpy().reshape(len(part), -1)
            yield self._counted(wanted.take(hashes[used], values, part["tokens"].to_numpy()))
        if not len(missing := wanted.missing()):
            return
        with _parts(folder) as add:
            clock = self.cost.seconds()
            for ids, values, tokens in compute(rows.iloc[missing]):
                hashes = wanted.hashes[rows.index.get_indexer(pd.Index(ids))]
                if np.isfinite(values).all():
                    add(hashes, values, tokens, (self.cost.seconds() - clock) / len(ids))
                yield self._counted(wanted.take(hashes, values, tokens))
                clock = self.cost.seconds()

    def _counted(self, outputs: Outputs) -> Outputs:
        self.cost.tokens += int(outputs.tokens.sum())
        return outputs


class MemoryCache(Cache):
    """For a model that is to be saved or used: nothing goes to a run's folder."""

    def __init__(self) -> None:
        super().__init__(Path(), "")
        self._slots: dict[str, _HeldSlot] = {}

    def slot(self, key: Any, name: str) -> CacheFile:
        return self._slots.setdefault(key_of(key, name), _HeldSlot(Path(name)))

    def by_row(
        self, key: Any, rows: Rows, compute: Callable[[Rows], Iterator[Outputs]]
    ) -> Iterator[Outputs]:
        return compute(rows)


@dataclass(frozen=True)
class _HeldSlot(CacheFile):
    _held: list[bytes] = field(default_factory=list)

    def read(self) -> bytes | None:
        return next(iter(self._held), None)

    def write(self, content: bytes) -> None:
        self._held[:] = [content]

    def clear(self) -> None:
        self._held.clear()


class _Wanted:
    """The rows of one request, by the hash of their values."""

    def __init__(self, rows: Rows) -> None:
        self.hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy(np.uint64)
        self._ids = rows.index.to_numpy()
        self._order = np.argsort(self.hashes, kind="stable")
        distinct, self._starts, self._counts = np.unique(
            self.hashes[self._order], return_index=True, return_counts=True
        )
        self._distinct, self._open = pd.Index(distinct), np.ones(len(distinct), bool)

    def lacks(self, hashes: Hashes) -> NDArray[np.bool_]:
        places = self._distinct.get_indexer(pd.Index(hashes))
        return np.asarray((places >= 0) & self._open[places])

    def missing(self) -> NDArray[np.intp]:
        """The position of one row for each hash that has no output yet."""
        return np.sort(self._order[self._starts[self._open]])

    def take(self, hashes: Hashes, values: NDArray[Any], tokens: NDArray[np.int64]) -> Outputs:
        """These outputs, for every row that has their hashes."""
        places = self._distinct.get_indexer(pd.Index(hashes))
        self._open[places] = False
        counts = self._counts[places]
        source = np.arange(len(places)).repeat(counts)
        within = np.arange(len(source)) - (counts.cumsum() - counts)[source]
        ids = self._ids[self._order[self._starts[places][source] + within]]
        return Outputs(ids, values[source], tokens[source])


def _next_part(folder: Path) -> Path:
    number = 1 + max((int(path.stem) for path in folder.glob("*.parquet")), default=0)
    return folder / f"{number:06}.parquet"


@contextmanager
def _parts(folder: Path) -> Iterator[Callable[..., None]]:
    """A function that takes batches, and writes them to a new file now and then, and at the end."""
    pending: list[Any] = []
    began = time.monotonic()

    def save() -> None:
        nonlocal began
        write = partial(pq.write_table, pa.concat_tables(pending), use_dictionary=False)
        pending.clear()
        replace(_next_part(folder), write)
        began = time.monotonic()

    def add(hashes: Hashes, values: NDArray[Any], tokens: NDArray[Any], seconds: float) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        columns = {"hash": hashes, "values": vectors, "tokens": tokens.astype(np.int64)}
        pending.append(pa.table(columns | {"seconds": np.full(len(hashes), seconds)}))
        large = sum(table.nbytes for table in pending) > _PART_BYTES
        if large or time.monotonic() - began > _PART_SECONDS:
            save()

    try:
        yield add
    finally:
        if pending:
            save()
