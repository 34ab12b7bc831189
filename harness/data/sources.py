"""A task's table, from a file, a folder, Kaggle, the data hub or the simulator."""

import contextlib
import sys
from pathlib import Path

import pandas as pd
from pyarrow import csv

from harness.data.simulator import simulate
from harness.data.task import Source, Task
from harness.errors import InputError, first_line, suggest


def read_source(task: Task, data: Path | pd.DataFrame | None) -> tuple[pd.DataFrame, str]:
    """The table as it is stored, and what to call it in messages."""
    source = task.source
    if isinstance(data, pd.DataFrame):
        return _tidy(data, "the DataFrame"), "the DataFrame"
    if path := data or source.path:
        paths = [path / name for name in source.files] if path.is_dir() else [path]
        if not paths or len(paths) < len(source.files):
            wanted = f"the folder that holds {' and '.join(source.files)}" if paths else "a file"
            raise InputError(f"{path} cannot be used for {task.name}. Give --data {wanted}.")
    elif source.simulate:
        return simulate(**source.simulate.model_dump()), "the simulated table"
    elif source.hub:
        return _tidy(_from_hub(source), source.hub), source.hub
    elif source.kaggle or source.competition:
        paths = _from_kaggle(source)
    else:
        raise InputError(f"The task {task.name} names no source. Give the table with --data.")
    frame = read_file(paths[0])
    for other in paths[1:]:
        frame = _join(frame, paths[0], other, str(source.join_on))
    return frame, paths[0].name


def read_file(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if other := suffixes & {".arff", ".json", ".jsonl", ".xls", ".xlsx", ".zip"}:
        raise InputError(f"{path}: {min(other)} files cannot be read. Save it as CSV or Parquet.")
    try:
        if ".parquet" in suffixes:
            frame = pd.read_parquet(path)
        else:
            frame = csv.read_csv(
                path,
                parse_options=csv.ParseOptions(
                    delimiter="\t" if ".tsv" in suffixes else ",",
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                ),
                convert_options=csv.ConvertOptions(strings_can_be_null=True),
            ).to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    except (ValueError, OSError, EOFError) as error:
        raise InputError(
            f"Cannot read {path}: {str(error)[:200]!r}. It must be Parquet, or UTF-8 text with the"
            " header on its first line and commas between values (tabs in a .tsv file)."
        ) from None
    return _tidy(frame, path.name)


def require_columns(frame: pd.DataFrame, names: list[str], place: str, way_out: str) -> None:
    for name in names:
        if name in frame:
            continue
        if frame.shape[1] == 1:
            raise InputError(
                f"{place} was read as one column, {frame.columns[0][:60]!r}. Its first line must"
                " be the header, with commas between values (tabs in a .tsv file)."
            )
        raise InputError(
            f"{place} has no column '{name}'. {suggest(name, frame.columns)} {way_out}"
        )


def _tidy(frame: pd.DataFrame, place: str) -> pd.DataFrame:
    # A separator at the end of each line makes a column with no name and no values.
    frame = frame.loc[:, [name != "" or bool(values.count()) for name, values in frame.items()]]
    names = pd.Index([str(name).strip() or f"Unnamed: {at}" for at, name in enumerate(frame)])
    if names.has_duplicates:
        raise InputError(
            f"{place} has two columns named '{names[names.duplicated()][0]}'. Rename one."
        )
    frame = frame.set_axis(names, axis=1).reset_index(drop=True)
    for name in frame.columns[frame.dtypes == "object"]:
        if pd.api.types.infer_dtype(frame[name]) == "bytes":
            raise InputError(
                f"Column '{name}' of {place} is not UTF-8 text. Save the file as UTF-8."
            )
    return frame


def _join(frame: pd.DataFrame, path: Path, other_path: Path, key: str) -> pd.DataFrame:
    other = read_file(other_path)
    for table, place in ((frame, path), (other, other_path)):
        require_columns(table, [key], place.name, "The files are joined on it.")
    try:
        return frame.merge(other, "left", on=key, validate="many_to_one", suffixes=(None, None))
    except ValueError as error:
        raise InputError(
            f"Cannot join {other_path.name} to {path.name} on '{key}': {error}"
        ) from None


def _from_kaggle(source: Source) -> list[Path]:
    import kagglehub

    if source.competition:
        download, handle = kagglehub.competition_download, source.competition
        page = f"https://www.kaggle.com/competitions/{handle}/data (join the competition first)"
    else:
        download, handle = kagglehub.dataset_download, str(source.kaggle)
        page = f"https://www.kaggle.com/datasets/{handle}"
    try:
        with contextlib.redirect_stdout(sys.stderr):  # standard output is for results
            return [Path(download(handle, path=name)) for name in source.files]
    except Exception as error:  # kagglehub's failures share no base class
        raise InputError(
            f"Could not download {handle} from Kaggle ({first_line(error)}). Get"
            f" {' and '.join(source.files)} from {page} and name your copy with --data."
        ) from None


def _from_hub(source: Source) -> pd.DataFrame:
    import datasets

    try:
        table = datasets.load_dataset(source.hub, source.hub_config, split=source.hub_split)
    except Exception as error:  # nor do those of datasets
        raise InputError(
            f"Could not load {source.hub} ({error}). Get it from"
            f" https://huggingface.co/datasets/{source.hub} and name your copy with --data."
        ) from None
    frame: pd.DataFrame = table.to_pandas()
    for name, feature in table.features.items():
        if isinstance(feature, datasets.ClassLabel):
            frame[name] = frame[name].map(dict(enumerate(feature.names)))
    return frame
