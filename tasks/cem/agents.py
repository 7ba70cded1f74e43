"""`-t cem`, `-t cem:sample` and `-t cem:file`."""

from pathlib import Path

from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.tasks.empathetic_dialogues.agents import EmpatheticDialoguesTeacher

from parlai_cem.data.dialogue_files import Exchange, read_conversations, split_conversations
from parlai_cem.data.errors import InputError
from parlai_cem.parlai_glue.teacher import Episode, ListenerTeacher

from .build import split_file


class _OfficialReader(EmpatheticDialoguesTeacher):
    """ParlAI's reading of the files, without the download that its constructor starts."""

    def __init__(self, listener_only: bool) -> None:
        self.experiencer_side_only = listener_only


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

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        add = parser.add_argument_group("Dialogue file").add_argument
        add("--dialogue-file", help="CSV with one turn a row, or JSON Lines of chat messages.")
        add(
            "--dialogue-split",
            type="floats",
            default=(0.8, 0.1, 0.1),
            help="Shares of the conversations for train, valid and test.",
        )
        return super().add_cmdline_args(parser, partial_opt)

    def path(self) -> Path:
        if not self.opt.get("dialogue_file"):
            raise InputError("-t cem:file needs --dialogue-file PATH.")
        return Path(self.opt["dialogue_file"])

    def episodes(self, split: str) -> list[Episode]:
        conversations = read_conversations(self.path())
        chosen = split_conversations(conversations, self.opt.get("dialogue_split", (0.8, 0.1, 0.1)))[split]
        if not chosen:
            raise InputError(
                f"{self.path()} has {len(conversations)} usable conversations, and none falls in the {split} split. "
                "Add conversations or change --dialogue-split."
            )
        return [[_message(exchange) for exchange in conversation] for conversation in chosen]


def _message(exchange: Exchange) -> Message:
    extras = {"emotion": exchange.emotion, "persona": exchange.persona}
    return Message(text=exchange.text, labels=[exchange.reply], **{name: x for name, x in extras.items() if x})


class SampleTeacher(FileTeacher):
    """A few model-written conversations, for trying things with no download."""

    def path(self) -> Path:
        return Path(__file__).with_name("sample.csv")
