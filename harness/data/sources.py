"""Load a task's table from a file, a folder, Kaggle, the Hugging Face Hub or the simulator."""

import contextlib
import logging
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.config.frames import from_arrow
from harness.data.cell_types import as_text
from harness.data.formats import read_file
from harness.data.frames import ColumnRequest, to_raw_table
from harness.data.parquet import is_parquet_folder
from harness.data.raw_table import RawTable
from harness.data.simulator import simulate
from harness.data.task import Source, Task
from harness.errors import InputError, first_line


def read_source(task: Task, data: Path | pd.DataFrame | None) -> RawTable:
    """Read the table from `data` if it is given, and otherwise from the task's source."""
    source = task.source
    if isinstance(data, pd.DataFrame):
        return to_raw_table(data, "the DataFrame", ColumnRequest.of(task))
    if path := data or source.path:
        paths = _local_paths(task, path)
    elif source.simulate:
        return RawTable(simulate(**source.simulate.model_dump()), "the simulated table")
    elif source.hub:
        return to_raw_table(_from_hub(source), source.hub, ColumnRequest.of(task))
    elif source.kaggle or source.competition:
        paths = _from_kaggle(source)
    else:
        raise InputError(f"The task {task.name} names no source. Give the table with --data.")
    raw_table = read_file(paths[0], task, [task.label])
    key = str(source.join_on)
    for other_path in paths[1:]:
        raw_table = _left_join(raw_table, read_file(other_path, task, [key]), key)
    return raw_table


def _local_paths(task: Task, path: Path) -> list[Path]:
    """A folder holds the files that the task lists, or else the Parquet parts of one table."""
    names = task.source.files
    if names and path.is_dir():
        paths = [path / name for name in names]
        if any(file.exists() for file in paths) or not is_parquet_folder(path):
            return paths
    if len(names) > 1:
        raise InputError(
            f"{path} cannot be used for {task.name}. Point --data at the folder that holds"
            f" {' and '.join(names)}."
        )
    return [path]


def _left_join(left: RawTable, right: RawTable, key: str) -> RawTable:
    for raw_table in (left, right):
        raw_table.require([key], "The files are joined on it.")
    frames = [left.frame, right.frame]
    if any(frame[key].dtype == "str" for frame in frames):  # One file may hold an id such as 007.
        frames = [frame.assign(**{key: as_text(frame[key])}) for frame in frames]
    try:
        joined = frames[0].merge(
            frames[1], how="left", on=key, validate="many_to_one", suffixes=(None, None)
        )
    except ValueError as error:
        raise InputError(f"Cannot join {right.name} to {left.name} on '{key}': {error}") from None
    return replace(left, frame=joined, notes=left.notes + right.notes)


def _from_kaggle(source: Source) -> list[Path]:
    import kagglehub

    if source.competition:
        if downloaded := _in_kaggle_cache(source):  # A competition has no version to pin.
            return downloaded
        download = kagglehub.competition_download
        handle = source.competition
        page = f"https://www.kaggle.com/competitions/{handle}/data (join the competition first)"
    else:
        download = kagglehub.dataset_download
        handle = str(source.kaggle)
        page = f"https://www.kaggle.com/datasets/{handle}"
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for results only.
            return [Path(download(handle, path=name)) for name in source.files]
    except Exception as error:  # The errors of kagglehub have no common base class.
        if downloaded := _in_kaggle_cache(source):
            logging.getLogger(__name__).warning(
                "Kaggle did not say which version of %s is the latest. Using the copy in %s.",
                handle,
                downloaded[0].parent,
            )
            return downloaded
        raise InputError(
            f"Could not download {handle} from Kaggle ({first_line(error)}). Get"
            f" {' and '.join(source.files)} from {page} and name your copy with --data."
        ) from None


def _in_kaggle_cache(source: Source) -> list[Path]:
    """Return the files of the newest complete download, unless the source pins a version."""
    from kagglehub.cache import Cache
    from kagglehub.handle import CompetitionHandle, DatasetHandle

    cache = Cache()
    if source.competition:
        handles = [CompetitionHandle(source.competition)]
    elif str(source.kaggle).count("/") == 1:
        dataset = DatasetHandle(*str(source.kaggle).split("/"))
        folders = Path(cache.get_path(dataset)).glob("versions/*")
        versions = [int(folder.name) for folder in folders if folder.name.isdecimal()]
        handles = [dataset.with_version(version) for version in sorted(versions, reverse=True)]
    else:
        return []
    for handle in handles:
        paths = [cache.load_from_cache(handle, name) for name in source.files]
        if all(paths):
            return [Path(path) for path in paths]
    return []


def _from_hub(source: Source) -> pd.DataFrame:
    import datasets

    try:
        table = datasets.load_dataset(source.hub, source.hub_config, split=source.hub_split)
    except Exception as error:  # The errors of the datasets library have no common base class.
        raise InputError(
            f"Could not load {source.hub} ({error}). Get it from"
            f" https://huggingface.co/datasets/{source.hub} and name your copy with --data."
        ) from None
    frame = from_arrow(table.with_format("arrow")[:])
    for name, feature in table.features.items():
        if isinstance(feature, datasets.ClassLabel):
            frame[name] = frame[name].astype(object).map(dict(enumerate(feature.names)))
    return frame
