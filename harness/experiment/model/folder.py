"""A model's files, on disk or in memory."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.experiment.model.card import FORMAT, Card
from harness.methods.registry import STEPS
from harness.store.disk import StoreError, check_format, reading
from harness.store.state import Files

_CARD = "model.json"
_DAMAGED = "Fit the model again."


@dataclass(frozen=True)
class Saved:
    card: Card
    parts: dict[str, Files]  # by folder: `step-0` for the learner, then its views, and `past`
    place: Path = Path("The model")

    @classmethod
    def read(cls, folder: Path) -> "Saved":
        if not (folder / _CARD).is_file():
            raise InputError(f"{folder} holds no model. Name a folder that `harness fit` wrote.")
        with reading(folder / _CARD, _DAMAGED):
            content = json.loads((folder / _CARD).read_bytes())
            check_format(folder, content["format"], FORMAT)
            card = Card.model_validate(content)
        for step in card.steps:
            if step.name not in STEPS or step.version > STEPS[step.name].version:
                raise InputError(
                    f"{folder} needs version {step.version} of '{step.name}', which is not here."
                    " Upgrade tabular-harness, or use the copy that fitted it."
                )
        return cls(
            card, {own.name: _OnDisk(own) for own in folder.iterdir() if own.is_dir()}, folder
        )

    def reading(self, part: str) -> AbstractContextManager[None]:
        return reading(self.place / part, _DAMAGED)

    def write(self, folder: Path) -> None:
        """An earlier model there stays until the new one is whole."""
        check_target(folder := folder.resolve())
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as beside:
                (draft := Path(beside, "new")).mkdir()
                (draft / _CARD).write_text(self.card.model_dump_json(indent=1), encoding="utf-8")
                for part, files in self.parts.items():
                    (draft / part).mkdir()
                    for name, content in files.items():
                        (draft / part / name).write_bytes(content)
                if folder.exists():
                    folder.rename(Path(beside, "old"))
                draft.rename(folder)
        except OSError as error:
            raise StoreError(f"Cannot write {folder}: {error.strerror}.") from None


def check_target(folder: Path) -> None:
    """Only a model is ever replaced, and only if nothing else has been put beside its files."""
    if not folder.exists():
        return
    names = {own.name for own in folder.iterdir()} if folder.is_dir() else {folder.name}
    others = {name for name in names if not re.fullmatch(r"model\.json|past|step-\d+", name)}
    if others or (names and not {_CARD, "step-0"} <= names) or folder.resolve() == Path.cwd():
        raise InputError(f"{folder} holds something other than a model. Choose another --out.")


class _OnDisk(Mapping[str, bytes]):
    """Read when asked for."""

    def __init__(self, folder: Path) -> None:
        self._paths = {path.name: path for path in folder.iterdir()}

    def __getitem__(self, name: str) -> bytes:
        return self._paths[name].read_bytes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
