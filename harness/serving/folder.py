"""A model's files, on disk or in memory."""

import hashlib
import re
import tempfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.methods.registry import STEPS
from harness.progress import say
from harness.serving.manifest import FORMAT, ModelManifest
from harness.store.disk import StoreError, check_record, read_record, reading
from harness.store.state import Files

_CARD = "model.json"
_CARD_KEYS = ("method", "steps")
_DAMAGED = "Copy the model again, or fit it again."


@dataclass(frozen=True)
class SavedModel:
    card: ModelManifest
    parts: dict[str, Files]  # by folder: `step-0` for the learner, then its views, and `past`
    place: Path = Path("The model")

    @classmethod
    def read(cls, folder: Path) -> "SavedModel":
        if not (folder / _CARD).is_file():
            raise InputError(f"{folder} holds no model. Name a folder that `harness fit` wrote.")
        content = read_record(folder / _CARD, _CARD_KEYS, FORMAT, _DAMAGED)
        with reading(folder / _CARD, _DAMAGED):
            card = ModelManifest.model_validate(content)
        for step in card.steps:
            if step.name not in STEPS or step.version > STEPS[step.name].version:
                raise InputError(
                    f"{folder} needs version {step.version} of '{step.name}', which is not here."
                    " Upgrade tabular-harness, or use the copy that fitted it."
                )
        names = [f"step-{at}" for at in range(len(card.steps))]
        names += ["past"] if card.has_past else []
        parts = {name: _read_part(folder / name, card) for name in names}
        fit = card.fit.increasing("fit the model again")
        if fit is not card.fit:
            say(f"{folder} ranks by its score, but {fit.notes[-1]}.")
        return cls(card.model_copy(update={"fit": fit}), parts, folder)

    def reading(self, part: str) -> AbstractContextManager[None]:
        return reading(self.place / part, _DAMAGED)

    def _card_text(self) -> str:
        digests = {
            f"{part}/{name}": _digest(content)
            for part, files in self.parts.items()
            for name, content in files.items()
        }
        card = self.card.model_copy(update={"format": FORMAT, "files": digests})
        return card.model_dump_json(indent=1)

    def write(self, folder: Path) -> None:
        """An earlier model there stays until the new one is whole."""
        check_target(folder := folder.resolve())
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as beside:
                (draft := Path(beside, "new")).mkdir()
                (draft / _CARD).write_text(self._card_text(), encoding="utf-8")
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
    if names:
        check_record(folder / _CARD, _CARD_KEYS, FORMAT)


def _read_part(folder: Path, card: ModelManifest) -> Files:
    """Checked before any library parses them, since some crash on a damaged file."""
    with reading(folder, _DAMAGED):
        files = {path.name: _read_file(path) for path in folder.iterdir() if path.is_file()}
        for path, digest in card.files.items():
            part, _, name = path.partition("/")
            if part == folder.name and name not in files:
                raise ValueError(f"{name} is missing")
            if part == folder.name and _digest(files[name]) != digest:
                raise ValueError(f"{name} is not as it was saved")
    return files


def _read_file(path: Path) -> bytes:
    """Git on Windows changes the line ends of text files."""
    content = path.read_bytes()
    return content.replace(b"\r\n", b"\n") if path.suffix in (".json", ".txt") else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
