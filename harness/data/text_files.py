"""Open a text file, which may be compressed, in the encoding that was named or is detected."""

import io
import lzma
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from harness.data.raw_table import MAX_CELL_CHARACTERS, RawTable
from harness.errors import InputError

_SAMPLE_BYTES = 1 << 20


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding or self._detect_encoding()
        # Other text is almost never valid UTF-8, but any bytes can pass for Windows-1252.
        self._is_guess = not encoding and not self.encoding.startswith("utf")

    def open_binary(self) -> IO[bytes]:
        """Open the file, and decompress it if its suffix calls for that."""
        path = self.path
        if path.suffix.lower() == ".zip":
            archive = zipfile.ZipFile(path)
            names = [
                name
                for name in archive.namelist()
                if not name.endswith("/") and "__MACOSX" not in name
            ]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files. Unpack it and name one.")
            return archive.open(names[0])
        if path.suffix.lower() == ".xz":
            return lzma.open(path)
        return io.BufferedReader(pa.input_stream(str(path)))

    def open(self) -> IO[str]:
        return io.TextIOWrapper(self.open_binary(), self.encoding, newline="")

    def with_encoding_note(self, raw_table: RawTable) -> RawTable:
        """Tell the user if the encoding of this file's table is a guess."""
        if not self._is_guess:
            return raw_table
        note = (
            f"{self.path.name} is read as {self.encoding.capitalize()} text. If that is wrong, use"
            " --encoding."
        )
        return replace(raw_table, notes=(note, *raw_table.notes), encoding_doubt=note)

    def _detect_encoding(self) -> str:
        """Detect the encoding from the first block of the file that is not pure ASCII."""
        from bs4 import UnicodeDammit

        with self.open_binary() as file:
            blocks = iter(
                lambda: file.read(_SAMPLE_BYTES) + file.readline(MAX_CELL_CHARACTERS), b""
            )
            sample = next((block for block in blocks if not block.isascii()), b"\n\n")
        # In UTF-16, readline stops one byte before the end of the newline.
        padded = sample.ljust(len(sample) + len(sample) % 2, b"\0")
        detected = UnicodeDammit(padded, user_encodings=["utf-8", "windows-1252"])
        return str(detected.original_encoding)
