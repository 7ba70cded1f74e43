"""`-t cem`, `-t cem:sample` and `-t cem:file`."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.tasks.empathetic_dialogues.agents import EmpatheticDialoguesTeacher

from parlai_cem.data.dialogue_files import (
    SPLITS,
    Conversation,
    DialogueFile,
    Exchange,
    read_dialogue_file,
    split_of,
    without_contacts,
)
from parlai_cem.data.errors import InputError
from parlai_cem.parlai_glue.teacher import Episode, ListenerTeacher

from .build import split_file

_SHARES = (0.8, 0.1, 0.1)


class _OfficialReader(EmpatheticDialoguesTeacher):
    """ParlAI's reading of the files, without the download that its constructor starts."""

    def __init__(self, listener_only: bool) -> None:
        self.experiencer_side_only = listener_only

    def setup_data(self, path: str) -> Iterator[tuple[Message, bool]]:
        # ParlAI would read it in the locale's encoding.
        opener = SimpleNamespace(open=partial(open, encoding="utf-8"))
        with patch(f"{EmpatheticDialoguesTeacher.__module__}.PathManager", opener):
            return iter(list(super().setup_data(path)))


class DefaultTeacher(ListenerTeacher):
    """The listener's turns in EmpatheticDialogues."""

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        EmpatheticDialoguesTeacher.add_cmdline_args(parser, partial_opt)
        parser.set_defaults(train_experiencer_only=True)
        return super().add_cmdline_args(parser, partial_opt)

    def episodes(self, split: str) -> list[Episode]:
        path = split_file(self.opt, split)
        reader = _OfficialReader(split != "train" or self.opt.get("train_experiencer_only", True))
        episodes: list[Episode] = []
        try:
            for row, is_first in reader.setup_data(str(path)):
                if is_first:
                    episodes.append([])
                # Copies of the data differ in edge spaces, and only some have reply candidates.
                fields = {name: row[name].strip() for name in ("text", "emotion", "situation")}
                episodes[-1].append(Message(fields, labels=row["labels"]))
        except (AssertionError, IndexError, ValueError) as error:
            raise InputError(f"{path} is damaged or is not EmpatheticDialogues' own file: {error!r}") from error
        return episodes


class FileTeacher(ListenerTeacher):
    """The user's own conversations."""

    ID = "cem:file"

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        add = parser.add_argument_group("Dialogue file").add_argument
        add("--dialogue-file", help="CSV with one turn a row, or JSON Lines of chat messages.")
        add("--valid-file", help="Your own validation split. None of --dialogue-file then goes to it.")
        add("--test-file", help="Your own test split, likewise.")
        add("--dialogue-split", type="floats", default=_SHARES, help="Shares for train, valid and test.")
        add(
            "--listener-names", help="Who the listeners are, with commas between them, if the names are not usual ones."
        )
        add("--mask-contacts", type="bool", default=True, help="Hide phone numbers and emails in training text.")
        return super().add_cmdline_args(parser, partial_opt)

    def files(self) -> dict[str, Path]:
        if not self.opt.get("dialogue_file"):
            raise InputError("-t cem:file needs --dialogue-file PATH.")
        named = zip(SPLITS, ("dialogue_file", "valid_file", "test_file"), strict=True)
        return {split: Path(self.opt[name]) for split, name in named if self.opt.get(name)}

    def episodes(self, split: str) -> list[Episode]:
        files = self.files()
        own = {name: self._read(path).conversations for name, path in files.items() if name != "train"}
        chosen = own.get(split) or self._share_of(self._read(files["train"]), split, own)
        # A run ends by scoring the test split, and should not fail there for want of one.
        if not chosen and not (split == "test" and "validation_metric" in self.opt):
            raise InputError(
                f"No conversation of {files['train']} falls in the {split} split. Add conversations, change "
                "--dialogue-split, or choose the splits yourself with a `split` column, --valid-file or --test-file."
            )
        if split == "train" and self.opt.get("mask_contacts", True):
            counts = Counter[str]()
            chosen = [without_contacts(conversation, counts) for conversation in chosen]
            if counts.total():
                _say_once(f"Masked {counts['phone']} phone numbers and {counts['email']} emails in the training text.")
        return [[_message(exchange) for exchange in conversation] for conversation in chosen]

    def _read(self, path: Path) -> DialogueFile:
        found = read_dialogue_file(path, [name for name in (self.opt.get("listener_names") or "").split(",") if name])
        _say_once(found.summary)
        return found

    def _share_of(self, file: DialogueFile, split: str, own: dict[str, list[Conversation]]) -> list[Conversation]:
        """What would fall in a split that has its own file goes to training, unless that file holds it too."""
        shares, held_out = self.opt.get("dialogue_split", _SHARES), {c for found in own.values() for c in found}
        names = (named or split_of(c, shares) for c, named in zip(file.conversations, file.splits, strict=True))
        pairs = zip(file.conversations, names, strict=True)
        return [c for c, name in pairs if ("train" if name in own else name) == split and c not in held_out]


@cache
def _say_once(text: str) -> None:
    """ParlAI builds a teacher several times in a run."""
    print(text, file=sys.stderr, flush=True)


def _message(exchange: Exchange) -> Message:
    extras = {"emotion": exchange.emotion, "persona": exchange.persona}
    return Message(text=exchange.text, labels=[exchange.reply], **{name: x for name, x in extras.items() if x})


class SampleTeacher(FileTeacher):
    """A few model-written conversations, for trying things with no download."""

    ID = "cem:sample"

    def files(self) -> dict[str, Path]:
        return {"train": Path(__file__).with_name("sample.csv")}

    def _read(self, path: Path) -> DialogueFile:
        return read_dialogue_file(path)
