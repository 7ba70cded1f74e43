"""Inferences for data sets, kept on disk, where SQLite makes them safe against kills. Chat's stay in memory."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from parlai_cem.commonsense.source import Source, infer_all
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Inferences

_LOCK_WAIT_SECONDS = 120


class RecentInferences:
    """Spares a chat from inferring its earlier messages again. It holds digests, and no utterance."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: dict[bytes, str] = {}

    def __call__(self, source: Source, texts: Sequence[str]) -> list[Inferences]:
        keys = {text: _key(source, text) for text in texts}
        missing = [text for text, key in keys.items() if key not in self._kept]
        for batch in infer_all(source, missing):
            self._kept |= {keys[text]: json.dumps(inferences) for text, inferences in batch.items()}
        for key in keys.values():
            self._kept[key] = self._kept.pop(key)
        found = [json.loads(self._kept[keys[text]]) for text in texts]
        for oldest in list(islice(self._kept, max(0, len(self._kept) - self._size))):
            del self._kept[oldest]
        return found


def cached_inferences(source: Source, texts: Sequence[str], datapath: str) -> list[Inferences]:
    path = Path(datapath) / "cem" / "commonsense-v1.sqlite3"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS)) as store:
            store.text_factory = bytes
            store.execute("CREATE TABLE IF NOT EXISTS inferences (key BLOB PRIMARY KEY, value TEXT NOT NULL)")
            found = _fill(store, source, texts)
    except (sqlite3.DatabaseError, OSError) as error:
        raise InputError(f"Can't use the commonsense cache {path}: {error}. If it is damaged, delete it.") from error
    return [found[text] for text in texts]


def _fill(store: sqlite3.Connection, source: Source, texts: Sequence[str]) -> dict[str, Inferences]:
    keys = {text: _key(source, text) for text in texts}
    found: dict[str, Inferences] = {}
    for text, key in keys.items():
        for (value,) in store.execute("SELECT value FROM inferences WHERE key = ?", (key,)).fetchall():
            with suppress(ValueError, TypeError):  # A damaged row is inferred again.
                found[text] = {
                    relation: [*map(str.strip, tails)] for relation, tails in dict(json.loads(value)).items()
                }
    missing = [text for text in keys if not found.get(text)]
    if not missing:
        return found
    with tqdm(desc="Commonsense", total=len(missing), unit=" utterances", delay=2, mininterval=2) as progress:
        for batch in infer_all(source, missing):
            found.update(batch)
            with store:
                rows = [(keys[text], json.dumps(found[text])) for text in batch]
                store.executemany("INSERT OR REPLACE INTO inferences VALUES (?, ?)", rows)
            progress.update(len(batch))
    return found


def _key(source: Source, text: str) -> bytes:
    return hashlib.sha256(f"{source.fingerprint} {text}".encode()).digest()
