"""Load a task's table from a file, a folder, Kaggle, the Hugging Face Hub or the simulator."""

import contextlib
import logging
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from harness.data.formats import raw_table_from_frame, read_file
from harness.data.raw_table import RawTable
from harness.data.simulator import simulate
from harness.data.task import Source, Task
from harness.errors import InputError, first_line


def read_source(task: Task, data: Path | pd.DataFrame | None) -> RawTable:
    """Read the table from `data` if it is given, and otherwise from the task's source."""
    source = task.source
    if isinstance(data, pd.DataFrame):
        return raw_table_from_frame(data, "the DataFrame")
    if path := data or source.path:
        paths = [path / name for name in source.files] if path.is_dir() else [path]
        if not paths or len(paths) < len(source.files):
            expected = f"the folder that holds {' and '.join(source.files)}" if paths else "a file"
            raise InputError(f"{path} cannot be used for {task.name}. Point --data at {expected}.")
    elif source.simulate:
        return RawTable(simulate(**source.simulate.model_dump()), "the simulated table")
    elif source.hub:
        return raw_table_from_frame(_from_hub(source), source.hub)
    elif source.kaggle or source.competition:
        paths = _from_kaggle(source)
    else:
        raise InputError(f"The task {task.name} names no source. Give the table with --data.")
    raw_table = read_file(paths[0], task, [task.label])
    key = str(source.join_on)
    for other_path in paths[1:]:
        raw_table = _left_join(raw_table, read_file(other_path, task, [key]), key)
    return raw_table


def _left_join(left: RawTable, right: RawTable, key: str) -> RawTable:
    for raw_table in (left, right):
        raw_table.require([key], "The files are joined on it.")
    try:
        joined = left.frame.merge(
            right.frame, "left", on=key, validate="many_to_one", suffixes=(None, None)
        )
    except ValueError as error:
        raise InputError(f"Cannot join {right.name} to {left.name} on '{key}': {error}") from None
    return replace(left, frame=joined)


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
    frame: pd.DataFrame = table.to_pandas()
    for name, feature in table.features.items():
        if isinstance(feature, datasets.ClassLabel):
            frame[name] = frame[name].map(dict(enumerate(feature.names)))
    return frame
