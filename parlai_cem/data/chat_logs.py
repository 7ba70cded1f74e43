"""People's exported chats, as rows. One set of field names serves spreadsheets, JSON and ED's own files."""

import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_text, split_lines
from parlai_cem.data.messages import text_of
from parlai_cem.data.tables import heading, read_table

_CHAT_WORDS = ("conversation", "conv", "dialogue", "dialog", "chat", "session", "thread", "ticket", "case")
# Each field's names, the likeliest first.
_FIELDS = {
    "conversation": (*(word + end for word in _CHAT_WORDS for end in ("", "_id", "id", "_number")), "id"),
    "speaker": ("speaker", "role", "sender_type", "author_type", "sender", "author", "from", "who", "participant"),
    "text": ("text", "utterance", "message", "content", "body", "message_text", "value"),
    "emotion": ("emotion", "emotion_type"),
    "split": ("split",),
}
_MESSAGE_LISTS = ("messages", "dialog", "dialogue", "conversation", "conversations", "turns")
_ED_HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance"
_ED_FIELDS = {"conversation": ("conv_id",), "turn": ("utterance_idx",), "emotion": ("context",), "text": ("utterance",)}


class Row(NamedTuple):
    line: int
    speaker: str
    text: str
    emotion: str = ""
    split: str = ""


def read_chats(path: Path) -> list[list[Row]]:
    text = unicodedata.normalize("NFC", read_text(path)).replace("\xa0", " ")
    if re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        return list(_read_json(text, path))
    is_ed = re.search(
        r"(?im)^(?=.*utterance.?idx)(?=.*conv.?id)(?=.*context)(?!.*(?:\bspeaker\b(?!.idx)|role))", text[:2000]
    )
    return list(_read_empathetic_dialogues(text, path)) if is_ed else _read_spreadsheet(text, path)


def plain_name(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).lower().split()).rstrip(".:")


def _read_json(text: str, path: Path) -> Iterator[list[Row]]:
    """One conversation on each line, or a list of them."""
    is_list = text.lstrip().startswith("[")
    for line, source in enumerate([text] if is_list else split_lines(text), 1):
        try:
            records = json.loads(source if is_list else f"[{source}]")
            yield from ([*_json_rows(record, number)] for number, record in enumerate(records, line))
        except json.JSONDecodeError as error:
            where = f"{path}, line {line + error.lineno - 1}"
            raise InputError(f"{where}: not JSON ({error.msg}). Put one conversation on each line.") from error
        except InputError as error:
            raise InputError(f"{path}{'' if is_list else f', line {line}'}: {error}") from error


def _json_rows(record: Any, line: int) -> Iterator[Row]:
    messages = _field(record, _MESSAGE_LISTS)
    if not isinstance(messages, list):
        raise InputError('expected an object with a "messages" list')
    for message in messages:
        if (speaker := _field(message, _FIELDS["speaker"])) is None:
            raise InputError("Each message needs a role.")
        emotion, split = (_field(message, _FIELDS[k]) or _field(record, _FIELDS[k]) or "" for k in ("emotion", "split"))
        yield Row(
            line, plain_name(speaker), text_of(_field(message, _FIELDS["text"])).strip(), str(emotion), str(split)
        )


def _field(record: Any, names: tuple[str, ...]) -> Any:
    fields = {heading(key): value for key, value in record.items()} if isinstance(record, Mapping) else {}
    return next((fields[name] for name in names if name in fields), None)


def _read_empathetic_dialogues(text: str, path: Path) -> Iterator[list[Row]]:
    lines = split_lines(text)
    # The official files are not real CSV: a comma is `_comma_`, quotes are literal, and some rows have a ninth cell.
    if lines[0].startswith(_ED_HEADER) and all(line.count(",") in (0, 7, 8) for line in lines):
        text = "\n".join(
            ",".join(f'"{cell.replace(chr(34), 2 * chr(34))}"' for cell in line.split(",")[:6]) for line in lines
        )
    conversations: dict[str, dict[int, Row]] = {}
    for line, cells in read_table(text, path, _ED_FIELDS, list(_ED_FIELDS)):
        turns = conversations.setdefault(cells["conversation"], {})
        turn = _whole_number(cells["turn"])
        if turn is None or turn in turns:
            raise InputError(f"{path}, line {line}: utterance_idx '{cells['turn']}' is repeated or is not a number.")
        speaker = "speaker" if turn % 2 else "listener"
        turns[turn] = Row(line, speaker, cells["text"].replace("_comma_", ","), cells["emotion"])
    return ([turns[turn] for turn in sorted(turns)] for turns in conversations.values())


def _whole_number(cell: str) -> int | None:
    """A spreadsheet may save 1 as 1.0 or 1E+00."""
    try:
        return int(float(cell)) if float(cell).is_integer() else None
    except ValueError:
        return None


def _read_spreadsheet(text: str, path: Path) -> list[list[Row]]:
    chats: dict[str, list[Row]] = {}
    current, previous, interruptions = "", "", []
    for line, cells in read_table(text, path, _FIELDS, ("conversation", "speaker", "text")):
        # Merged cells are saved with their value in the first row only.
        current = plain_name(cells["conversation"]) or current
        if not cells["text"]:
            continue
        if not current or not cells["speaker"]:
            raise InputError(f"{path}, line {line}: the {'speaker' if current else 'conversation'} cell is empty.")
        if current in chats and current != previous:
            interruptions.append((current, previous, line))
        row = Row(line, plain_name(cells["speaker"]), cells["text"], cells.get("emotion", ""), cells.get("split", ""))
        chats.setdefault(current, []).append(row)
        previous = current
    # An export in order of time mixes whole chats. Where only single rows break in, an id is wrong.
    if interruptions and all(len(chats[other]) == 1 for _, other, _ in interruptions):
        resumed, other, line = interruptions[0]
        raise InputError(
            f"{path}, line {chats[other][0].line}: this is the only row of conversation '{other}', and line {line} "
            f"goes back to '{resumed}'. One of the two ids looks mistyped, which would leave out {len(interruptions)} "
            "conversation(s). Correct it, or delete the row."
        )
    return list(chats.values())
