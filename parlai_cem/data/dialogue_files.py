"""Users' own conversations: CSV with one turn a row, or JSON Lines of chat messages."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_text, split_lines
from parlai_cem.data.messages import role_and_text
from parlai_cem.data.tables import read_table

SPLITS = ("train", "valid", "test")
_COLUMNS = {
    "conversation": ("conversation", "conversation_id", "conv_id", "dialogue", "dialogue_id", "dialog_id"),
    "speaker": ("speaker", "role"),
    "text": ("text", "utterance", "message", "content"),
    "emotion": ("emotion",),
}
_ED_HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance"
_ED_COLUMNS = {
    "conversation": ("conv_id",),
    "turn": ("utterance_idx",),
    "emotion": ("context",),
    "text": ("utterance",),
}
_SPEAKERS = frozenset(["user", "speaker", "client", "patient", "seeker", "human", "customer"])
_LISTENERS = frozenset(["assistant", "listener", "therapist", "counselor", "counsellor", "supporter", "bot", "agent"])


class Utterance(NamedTuple):
    by_speaker: bool
    text: str
    emotion: str
    persona: str = ""


class Exchange(NamedTuple):
    text: str
    reply: str
    emotion: str  # empty if unlabelled
    persona: str = ""


Conversation = tuple[Exchange, ...]


def read_conversations(path: Path) -> list[Conversation]:
    text = unicodedata.normalize("NFC", read_text(path)).replace("\xa0", " ")
    if text.lstrip().startswith(("{", "[")):
        found = _read_json_lines(text, path)
    elif re.search("utterance.?idx", text[:2000], re.IGNORECASE):
        found = _read_empathetic_dialogues(text, path)
    else:
        found = _read_spreadsheet(text, path)
    conversations = [exchanges for exchanges in map(_exchanges, found) if exchanges]
    if not conversations:
        raise InputError(f"{path} has no conversation in which a listener answers a speaker.")
    return conversations


def split_conversations(
    conversations: Sequence[Conversation], shares: Sequence[float]
) -> dict[str, list[Conversation]]:
    """Goes by content, so neither the file's order nor a pasted copy puts a conversation in two splits."""
    if len(shares) != len(SPLITS) or min(shares) < 0 or sum(shares) <= 0:
        raise InputError("--dialogue-split takes three shares, such as 0.8,0.1,0.1.")
    digests = [hashlib.sha256(json.dumps([e[:2] for e in c]).lower().encode()).digest() for c in conversations]
    ranked = sorted(set(digests))
    valid, test = (max(share > 0, round(len(ranked) * share / sum(shares))) for share in shares[1:])
    split_of = {
        digest: "test" if n < test else "valid" if n < test + valid else "train" for n, digest in enumerate(ranked)
    }
    pairs = list(zip(conversations, digests, strict=True))
    return {split: [conversation for conversation, digest in pairs if split_of[digest] == split] for split in SPLITS}


def _exchanges(utterances: Sequence[Utterance]) -> Conversation:
    """Pairs each speaker turn with its answer. A label holds until the speaker's next one."""
    emotion = next((utterance.emotion for utterance in utterances if utterance.emotion), "")
    exchanges, said = [], None
    for by_speaker, group in groupby((u for u in utterances if u.text), key=lambda u: u.by_speaker):
        run = list(group)
        text = " ".join(word for utterance in run for word in utterance.text.split())
        if by_speaker:
            said, emotion = text, next((u.emotion for u in reversed(run) if u.emotion), emotion)
        elif said is not None:
            exchanges.append(Exchange(said, text, emotion.strip().lower(), run[0].persona))
    return tuple(exchanges)


def _read_json_lines(text: str, path: Path) -> Iterator[list[Utterance]]:
    for number, line in enumerate(split_lines(text), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if not isinstance(record, dict) or not isinstance(record.get("messages"), list):
                raise InputError('expected an object with a "messages" list')
            utterances, persona = [], ""
            for message in record["messages"]:
                role, content = role_and_text(message)
                emotion = str(message.get("emotion") or record.get("emotion") or "")
                if role in ("user", "assistant"):
                    utterances.append(Utterance(role == "user", content.strip(), emotion, persona))
                elif not utterances:
                    persona = content.strip()
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {number}: not JSON ({error.msg}). Put one conversation on each line."
            ) from error
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from error
        yield utterances


def _read_empathetic_dialogues(text: str, path: Path) -> Iterator[list[Utterance]]:
    lines = split_lines(text)
    if lines[0].startswith(_ED_HEADER) and _has_literal_quotes(lines):
        # The official files are not real CSV: their quotes are literal, and some rows have a ninth cell.
        text = "\n".join(
            ",".join(f'"{cell.replace(chr(34), 2 * chr(34))}"' for cell in line.split(",")[:6]) for line in lines
        )
    conversations: dict[str, dict[int, Utterance]] = {}
    for line, cells in read_table(text, path, _ED_COLUMNS, list(_ED_COLUMNS)):
        turns = conversations.setdefault(cells["conversation"], {})
        turn = _whole_number(cells["turn"])
        if turn is None or turn in turns:
            raise InputError(f"{path}, line {line}: utterance_idx '{cells['turn']}' is repeated or is not a number.")
        turns[turn] = Utterance(turn % 2 == 1, cells["text"].replace("_comma_", ","), cells["emotion"])
    return ([turns[turn] for turn in sorted(turns)] for turns in conversations.values())


def _whole_number(cell: str) -> int | None:
    """A spreadsheet may save 1 as 1.0 or 1E+00."""
    try:
        return int(float(cell)) if float(cell).is_integer() else None
    except ValueError:
        return None


def _name(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().rstrip(".:")


def _has_literal_quotes(lines: list[str]) -> bool:
    """The official files write each comma in a text as `_comma_`. A spreadsheet quotes the cell instead."""
    return all(line.count(",") in (0, 7, 8) for line in lines)


def _read_spreadsheet(text: str, path: Path) -> Iterator[list[Utterance]]:
    conversations: dict[str, list[tuple[int, str, dict[str, str]]]] = {}
    current = ""
    for line, cells in read_table(text, path, _COLUMNS, ("conversation", "speaker", "text")):
        if not cells["text"]:
            continue
        # Merged cells are saved with their value in the first row only.
        current = _name(cells["conversation"]) or current
        if not current or not cells["speaker"]:
            raise InputError(f"{path}, line {line}: the {'speaker' if current else 'conversation'} cell is empty.")
        conversations.setdefault(current, []).append((line, _name(cells["speaker"]), cells))
    for rows in conversations.values():
        names = list(dict.fromkeys(name for _, name, _ in rows))
        if len(names) > 2:
            line = next(line for line, name, _ in rows if name == names[2])
            raise InputError(f"{path}, line {line}: a conversation has two sides, but this one has {', '.join(names)}.")
        # Unless the names say otherwise, whoever opens is the one being listened to.
        speaker = min(names, key=lambda name: (name in _LISTENERS) - (name in _SPEAKERS))
        yield [Utterance(name == speaker, cells["text"], cells.get("emotion", "")) for _, name, cells in rows]
