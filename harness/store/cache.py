"""Cache slow work that cells share: a model's outputs for each row, and fine-tuned weights."""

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
import safetensors.numpy
from numpy.typing import NDArray

from harness.data.table import RowIds, Rows
from harness.store.disk import put, reading, replace
from harness.store.records import key_of

_FLUSH_SECONDS = 10
_FLUSH_BYTES = 4 << 20

Hashes = NDArray[np.integer[Any]]
Arrays = dict[str, NDArray[Any]]


class Outputs(NamedTuple):
    """A model's outputs for some rows, with shape (rows, width), and each row's token count."""

    rows: RowIds
    values: NDArray[Any]
    tokens: NDArray[np.int64]


class Cost:
    """Counts the time and tokens that a cell uses.

    Cached work is charged at its original cost, so no cell looks cheap because it ran second.
    """

    def __init__(self) -> None:
        self.stored_seconds = 0.0
        self.tokens = 0

    def seconds(self) -> float:
        """Read a clock that includes cached work. Only differences between readings matter."""
        return time.perf_counter() + self.stored_seconds

    @contextmanager
    def start_up(self) -> Iterator[None]:
        """Leave the enclosed time, such as that of loading a model, out of the cost."""
        started = time.perf_counter()
        yield
        self.stored_seconds -= time.perf_counter() - started


@dataclass(frozen=True)
class CacheFile:
    """One file in the cache, which may not exist yet."""

    _path: Path

    def read(self) -> bytes | None:
        with reading(self._path):
            return self._path.read_bytes() if self._path.exists() else None

    def exists(self) -> bool:
        return self._path.exists()

    def parsed(self, parse: Callable[[bytes], Any]) -> Any:
        """Return the file's parsed content, or None if the file does not exist."""
        with reading(self._path):
            content = self.read()
            return None if content is None else parse(content)

    def write(self, content: bytes) -> None:
        put(self._path, content)

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


class Cache:
    """The cache in a run's folder. `scope`, the key of the data and its split, is in every key."""

    def __init__(self, folder: Path, scope: str) -> None:
        self._folder = folder
        self._scope = scope
        self.cost = Cost()

    def moved(self, folder: Path) -> Cache:
        """Return a cache with the same scope in another folder, such as a worker's."""
        return Cache(folder, self._scope)

    def within(self, scope: Any) -> Cache:
        """Return a narrower cache, for outputs that depend on more than the data and its split."""
        narrower = copy(self)
        narrower._scope = key_of(self._scope, scope)
        return narrower

    def unscoped(self) -> Cache:
        """Return a wider cache, for outputs that depend on neither the data nor its split."""
        wider = copy(self)
        wider._scope = ""
        return wider

    def files(self, keys: list[Any], already_sent: Container[str]) -> dict[str, bytes]:
        """Read the weights and outputs under these keys that a worker does not have yet."""
        folder_names = [key_of(self._scope, key) for key in keys]
        contents = {}
        for section, folder_name in product(("models", "features"), folder_names):
            for path in (self._folder / section / folder_name).glob("*.*"):
                name = self._name(path)
                if path.suffix != ".draft" and name not in already_sent:
                    contents[name] = path.read_bytes()
        return contents

    def adopt(self, files: dict[str, bytes]) -> list[str]:
        """Store files from another cache, and return the names that they have in this one."""
        names = []
        # A model's JSON record is written last, because it marks the model as complete.
        for name in sorted(files, key=lambda name: name.endswith(".json")):
            path = self._folder / name
            if name.startswith("features/"):
                path = _next_part_path(path.parent)
            put(path, files[name])
            names.append(self._name(path))
        return names

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def slot(self, key: Any, name: str) -> CacheFile:
        """Return the file called `name` that belongs to the model with this key."""
        return CacheFile(self._folder / "models" / key_of(self._scope, key) / name)

    def arrays(self, key: Any, compute: Callable[[], Arrays], name: str = "arrays") -> Arrays:
        """Return the named arrays under this key, which are computed only the first time."""
        slot = self.slot(key, f"{name}.safetensors")
        if stored := slot.parsed(safetensors.numpy.load):
            self.cost.stored_seconds += float(stored.pop("seconds")[0])
            return dict(stored)
        started = time.perf_counter()
        arrays = compute()
        seconds = np.array([time.perf_counter() - started])
        slot.write(safetensors.numpy.save(arrays | {"seconds": seconds}))
        return arrays

    def by_row(
        self, key: Any, rows: Rows, compute: Callable[[Rows], Iterator[Outputs]]
    ) -> Iterator[Outputs]:
        """Yield the cached outputs for these rows, then compute, cache and yield the rest.

        Rows are identified by a hash of their values, so a changed row is computed again.
        """
        folder = self._folder / "features" / key_of(self._scope, key)
        request = _RowRequest(rows)
        for path in sorted(folder.glob("*.parquet")):
            with reading(path):
                hashes = pq.read_table(path, columns=["hash"])["hash"].to_numpy()
                needed = request.needs(hashes)
                if not needed.any():
                    continue
                part = pq.read_table(path).filter(needed)
            self.cost.stored_seconds += float(part["seconds"].to_numpy().sum())
            values = part["values"].combine_chunks().flatten().to_numpy().reshape(len(part), -1)
            tokens = part["tokens"].to_numpy()
            yield self._count_tokens(request.take(hashes[needed], values, tokens))
        missing = request.missing()
        if not len(missing):
            return
        with _part_writer(folder) as add:
            batch_started = self.cost.seconds()
            for ids, values, tokens in compute(rows.iloc[missing]):
                hashes = request.hashes[rows.index.get_indexer(pd.Index(ids))]
                if np.isfinite(values).all():
                    seconds_per_row = (self.cost.seconds() - batch_started) / len(ids)
                    add(hashes, values, tokens, seconds_per_row)
                yield self._count_tokens(request.take(hashes, values, tokens))
                batch_started = self.cost.seconds()

    def _count_tokens(self, outputs: Outputs) -> Outputs:
        self.cost.tokens += int(outputs.tokens.sum())
        return outputs


class MemoryCache(Cache):
    """A cache that writes nothing to disk, for a model that is being saved or is predicting."""

    def __init__(self) -> None:
        super().__init__(Path(), "")
        self._slots: dict[str, _MemoryFile] = {}

    def slot(self, key: Any, name: str) -> CacheFile:
        return self._slots.setdefault(key_of(key, name), _MemoryFile(Path(name)))

    def by_row(
        self, key: Any, rows: Rows, compute: Callable[[Rows], Iterator[Outputs]]
    ) -> Iterator[Outputs]:
        return compute(rows)


@dataclass(frozen=True)
class _MemoryFile(CacheFile):
    _content: list[bytes] = field(default_factory=list)

    def read(self) -> bytes | None:
        return next(iter(self._content), None)

    def write(self, content: bytes) -> None:
        self._content[:] = [content]

    def clear(self) -> None:
        self._content.clear()


class _RowRequest:
    """Tracks which of the requested rows, identified by their hashes, still lack an output."""

    def __init__(self, rows: Rows) -> None:
        self.hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy(np.uint64)
        self._ids = rows.index.to_numpy()
        self._order = np.argsort(self.hashes, kind="stable")
        distinct, self._starts, self._counts = np.unique(
            self.hashes[self._order], return_index=True, return_counts=True
        )
        self._distinct = pd.Index(distinct)
        self._is_pending = np.ones(len(distinct), bool)

    def needs(self, hashes: Hashes) -> NDArray[np.bool_]:
        """Flag the hashes that belong to a requested row that has no output yet."""
        indices = self._distinct.get_indexer(pd.Index(hashes))
        return np.asarray((indices >= 0) & self._is_pending[indices])

    def missing(self) -> NDArray[np.intp]:
        """Return the position of one row for each hash that has no output yet."""
        return np.sort(self._order[self._starts[self._is_pending]])

    def take(self, hashes: Hashes, values: NDArray[Any], tokens: NDArray[np.int64]) -> Outputs:
        """Mark these hashes as done, and repeat each output for every row that has its hash."""
        indices = self._distinct.get_indexer(pd.Index(hashes))
        self._is_pending[indices] = False
        counts = self._counts[indices]
        source = np.arange(len(indices)).repeat(counts)
        offsets = np.arange(len(source)) - (counts.cumsum() - counts)[source]
        ids = self._ids[self._order[self._starts[indices][source] + offsets]]
        return Outputs(ids, values[source], tokens[source])


def _next_part_path(folder: Path) -> Path:
    number = 1 + max((int(path.stem) for path in folder.glob("*.parquet")), default=0)
    return folder / f"{number:06}.parquet"


@contextmanager
def _part_writer(folder: Path) -> Iterator[Callable[..., None]]:
    """Yield a function that buffers batches. They go to a new file periodically and at the end."""
    pending: list[Any] = []
    started = time.monotonic()

    def flush() -> None:
        nonlocal started
        write = partial(pq.write_table, pa.concat_tables(pending), use_dictionary=False)
        pending.clear()
        replace(_next_part_path(folder), write)
        started = time.monotonic()

    def add(hashes: Hashes, values: NDArray[Any], tokens: NDArray[Any], seconds: float) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        columns = {"hash": hashes, "values": vectors, "tokens": tokens.astype(np.int64)}
        pending.append(pa.table(columns | {"seconds": np.full(len(hashes), seconds)}))
        is_large = sum(table.nbytes for table in pending) > _FLUSH_BYTES
        if is_large or time.monotonic() - started > _FLUSH_SECONDS:
            flush()

    try:
        yield add
    finally:
        if pending:
            flush()
