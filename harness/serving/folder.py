"""A saved model's files, on disk or in memory."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness.data.entities import history_feature_names
from harness.errors import InputError
from harness.files import exists
from harness.methods.storage import IF_DAMAGED, SavedPipeline, SavedStep
from harness.progress import logger
from harness.serving.manifest import FORMAT, ModelManifest
from harness.store.disk import StoreError, check_record, read_record, reading
from harness.store.state import Files

_MANIFEST = "model.json"
_MANIFEST_KEYS = ("method", "steps")


@dataclass(frozen=True)
class SavedModel:
    manifest: ModelManifest
    pipeline: SavedPipeline
    past: Files | None  # The earlier rows, if its features need them.

    @classmethod
    def read(cls, folder: Path) -> SavedModel:
        if not exists(folder / _MANIFEST):
            raise InputError(f"{folder} holds no model. Name a folder that `harness fit` wrote.")
        content = read_record(folder / _MANIFEST, _MANIFEST_KEYS, FORMAT, IF_DAMAGED)
        with reading(folder / _MANIFEST, IF_DAMAGED):
            manifest = ModelManifest.model_validate(content)
        steps = [
            SavedStep(
                step, step.find_class(folder), _read_part(folder / f"step-{number}", manifest)
            )
            for number, step in enumerate(manifest.steps)
        ]
        record = manifest.fit.with_nonnegative_slope("fit the model again")
        if record is not manifest.fit:
            logger.warning(f"{folder} ranks by its score, but {record.notes[-1]}.")
            manifest.fit = record
        pipeline = SavedPipeline(manifest.method, steps, record, manifest.masked, folder)
        has_past = pipeline.needs_history or history_feature_names(manifest.task)
        return cls(manifest, pipeline, _read_part(folder / "past", manifest) if has_past else None)

    def write(self, folder: Path) -> None:
        """An earlier model in the folder stays until the new one is complete."""
        folder = folder.resolve()
        check_target(folder)
        files = self._files()
        digests = {name: _digest(content) for name, content in files.items()}
        manifest = self.manifest.model_copy(update={"format": FORMAT, "files": digests})
        files[_MANIFEST] = manifest.model_dump_json(indent=1).encode()
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".draft-") as scratch:
                draft = Path(scratch, "new")
                for name, content in files.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_bytes(content)
                if folder.exists():
                    folder.rename(Path(scratch, "old"))
                draft.rename(folder)
        except OSError as error:
            raise StoreError(f"Cannot write {folder}: {error.strerror}.") from None

    def _files(self) -> dict[str, bytes]:
        parts = {f"step-{number}": step.files for number, step in enumerate(self.pipeline.steps)}
        parts["past"] = self.past or {}
        return {f"{part}/{name}": files[name] for part, files in parts.items() for name in files}


def check_target(folder: Path) -> None:
    """Only a model is ever replaced, and only if nothing else has been put beside its files."""
    if not folder.exists():
        return
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
    is_model = {_MANIFEST, "step-0"} <= names and all(
        re.fullmatch(r"model\.json|past|step-\d+", name) for name in names
    )
    if (names and not is_model) or folder.resolve() == Path.cwd():
        raise InputError(f"{folder} holds something other than a model. Choose another --out.")
    if names:
        check_record(folder / _MANIFEST, _MANIFEST_KEYS, FORMAT)


def _read_part(folder: Path, manifest: ModelManifest) -> Files:
    """The files are checked before any library parses them, since some crash on damaged ones."""
    with reading(folder, IF_DAMAGED):
        files = {path.name: _read_file(path) for path in folder.iterdir() if path.is_file()}
        for path, digest in manifest.files.items():
            part, _, name = path.partition("/")
            if part == folder.name and name not in files:
                raise ValueError(f"{name} is missing")
            if part == folder.name and _digest(files[name]) != digest:
                raise ValueError(f"{name} is not as it was saved")
    return files


def _read_file(path: Path) -> bytes:
    """Undo the change that Git on Windows makes to the line ends of text files."""
    content = path.read_bytes()
    return content.replace(b"\r\n", b"\n") if path.suffix in (".json", ".txt") else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
