"""Users' own chats as training examples: who is the listener, what answers what, and which split it falls in."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

from parlai_cem.data.chat_logs import Row, plain_name, read_chats
from parlai_cem.data.errors import InputError

SPLITS = ("train", "valid", "test")
_SPLIT_NAMES = {"training": "train", "validation": "valid", "val": "valid", "dev": "valid"}
_SIDES = {
    "speaker": "user usr speaker client patient seeker help-seeker human customer visitor caller texter guest end-user",
    "listener": "assistant sys listener therapist counselor counsellor supporter helper volunteer operator agent bot",
    "neither": "system developer tool function note event",
}
_SIDE_OF = {name: side for side, names in _SIDES.items() for name in names.split()}
_NAMES_SHOWN = 12
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_NUMBER = re.compile(r"(?<![\w$£€.,/])[+(]{0,2}\d(?:[ .()-]{0,2}\d){6,14}(?![\w/]|[.,]\d)")
_NOT_A_PHONE = re.compile(r"(?:(?:19|20)\d\d[ -]*)+|\d{4}-\d\d-\d\d(?: \d\d)?|\d\d?[.-]\d\d?[.-]\d{4}|\d+\.\d+")


class Exchange(NamedTuple):
    text: str
    reply: str
    emotion: str  # empty if unlabelled
    persona: str = ""


Conversation = tuple[Exchange, ...]


class DialogueFile(NamedTuple):
    conversations: list[Conversation]
    splits: list[str]  # for each conversation, the split that the file gives it, or ""
    summary: str


def read_dialogue_file(path: Path, listener_names: Sequence[str] = ()) -> DialogueFile:
    chats = read_chats(path)
    sides = _sides(path, chats, {plain_name(name) for name in listener_names})
    conversations, splits, unanswered, used = [], [], [], 0
    for rows in filter(None, chats):
        exchanges, rows_used = _exchanges(rows, sides)
        if exchanges:
            conversations.append(exchanges)
            splits.append(_named_split(path, rows))
            used += rows_used
        else:
            unanswered.append(rows[0].line)
    if not conversations:
        raise InputError(f"{path} has no conversation in which a listener answers a speaker.")
    mapping = "; ".join(
        f"{side}: {_listed(names)}" for side in _SIDES if (names := [n for n in sides if sides[n] == side])
    )
    left_out = f" (from line {_listed(unanswered)})" if unanswered else ""
    summary = (
        f"{path}: {mapping}. Used {len(conversations):,} conversations, {sum(map(len, conversations)):,} listener "
        f"turns and {used:,} rows. Left out {len(unanswered):,} conversations with no answer{left_out}, and "
        f"{sum(map(len, chats)) - used:,} rows in all, such as greetings, system rows and unanswered messages."
    )
    return DialogueFile(conversations, splits, summary)


def split_of(conversation: Conversation, shares: Sequence[float]) -> str:
    """Goes by its own text alone, so that adding conversations moves none, and a pasted copy stays with it."""
    if len(shares) != len(SPLITS) or min(shares) < 0 or sum(shares) <= 0:
        raise InputError("--dialogue-split takes three shares, such as 0.8,0.1,0.1.")
    digest = hashlib.sha256(json.dumps([exchange[:2] for exchange in conversation]).lower().encode()).digest()
    place = int.from_bytes(digest[:6]) / 2**48 * sum(shares)
    return next(split for split, end in zip(SPLITS[::-1], accumulate(shares[::-1]), strict=True) if place < end)


def without_contacts(conversation: Conversation, counts: Counter[str]) -> Conversation:
    """A tuned model can repeat its training text. Numbers of under seven digits, such as helplines', stay."""

    def hide(kind: str, found: str) -> str:
        is_contact = kind == "email" or not _NOT_A_PHONE.fullmatch(found)
        counts[kind] += is_contact
        return f"[{kind}]" if is_contact else found

    def masked(text: str) -> str:
        return _NUMBER.sub(lambda m: hide("phone", m[0]), _EMAIL.sub(lambda m: hide("email", m[0]), text))

    return tuple(
        e._replace(text=masked(e.text), reply=masked(e.reply), persona=masked(e.persona)) for e in conversation
    )


def _sides(path: Path, chats: list[list[Row]], listeners: set[str]) -> dict[str, str]:
    """Who opens a chat says nothing about who is being helped, so no side is ever guessed."""
    names = [name for name, _ in Counter(row.speaker for rows in chats for row in rows).most_common()]
    if listeners - set(names):
        raise InputError(f"{path} has nobody called {min(listeners - set(names))}. Its names are: {_listed(names)}.")
    sides = {
        name: "listener" if name in listeners else _SIDE_OF.get(name, "speaker" if listeners else "") for name in names
    }
    if not all(sides.values()):
        raise InputError(
            f"{path}: can't tell who is the listener among: {_listed(names)}. "
            "Pass the listeners' names as --listener-names, with commas between them."
        )
    return sides


def _exchanges(rows: Sequence[Row], sides: dict[str, str]) -> tuple[Conversation, int]:
    """Pairs each speaker turn with its answer, and counts the rows in them. A label holds until the speaker's next."""
    emotion = next((row.emotion for row in rows if row.emotion), "")
    persona = rows[0].text if rows[0].speaker == "system" and rows[0].line == rows[-1].line else ""  # JSON alone
    exchanges, said, used = [], list[Row](), 0
    spoken = (row for row in rows if row.text and sides[row.speaker] != "neither")
    for side, group in groupby(spoken, key=lambda row: sides[row.speaker]):
        run = list(group)
        if side == "speaker":
            said, emotion = run, next((row.emotion for row in reversed(run) if row.emotion), emotion)
        elif said:
            text, reply = (" ".join(word for row in part for word in row.text.split()) for part in (said, run))
            exchanges.append(Exchange(text, reply, emotion.strip().lower(), persona))
            used += len(said) + len(run)
    return tuple(exchanges), used


def _named_split(path: Path, rows: Sequence[Row]) -> str:
    named = {_SPLIT_NAMES.get(name, name) for row in rows if (name := plain_name(row.split))}
    if len(named) > 1 or named - set(SPLITS):
        raise InputError(f"{path}, line {rows[0].line}: a conversation's split is one of {', '.join(SPLITS)}.")
    return "".join(named)


def _listed(items: Sequence[object]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return ", ".join(map(str, items[:_NAMES_SHOWN])) + more
