"""File writes that survive a kill or a full disk."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from bs4.dammit import UnicodeDammit

from parlai_cem.data.errors import InputError


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A file to write, which then replaces `path`. On any failure, `path` is left as it was."""
    path = Path(path)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("ab") as stream:
            os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Earlier files are unchanged.") from error
    finally:
        if partial.exists():
            partial.unlink()


def write_whole(path: str | Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def decode(content: bytes, name: str | Path) -> str:
    """UTF-8, or what Windows and Excel save: UTF-16 with its mark, and cp1252."""
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if decoded.original_encoding == "cp1252" and re.search(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80", content):
        line = content.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise InputError(
            f"{name}, line {line}: this is not UTF-8, though other lines are. Retype its accented letters."
        )
    if "\0" in text:
        raise InputError(f"{name} is not a text file. Save it as UTF-8 text, or a spreadsheet as CSV.")
    return text


def read_text(path: str | Path) -> str:
    try:
        return decode(Path(path).read_bytes(), path)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, leaves form feeds and Unicode separators inside their line."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def read_yaml(path: str | Path) -> Any:
    try:
        return yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def key_for(value: Any) -> str:
    """A short name for files that belong to `value`."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
