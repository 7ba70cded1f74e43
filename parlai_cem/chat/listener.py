"""A live chat. The terminal, Python and the server all go through `Listener.answer`."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parlai_cem.chat.guard.guard import Guard, unreadable
from parlai_cem.chat.guard.tact import tactless_words
from parlai_cem.data.errors import InputError
from parlai_cem.data.messages import Messages, to_history
from parlai_cem.data.turns import Reply, Turn
from parlai_cem.models.loading import check_extension, open_responder, responder_in
from parlai_cem.models.options import OptionGroup, option
from parlai_cem.models.responder import Responder, Steering
from parlai_cem.models.trainable import Origin
from parlai_cem.storage import model_file, zoo

_BATCH_SIZE = 64


@dataclass(frozen=True)
class ChatOptions(OptionGroup):
    crisis_guard: bool = option(True, "Answer live messages that suggest a crisis with a referral.")
    helplines: str | None = option(None, "YAML file of helplines for the referral.")


class Listener:
    """Answers chat-style conversations. It keeps nothing between calls, and threads may share it."""

    def __init__(self, responder: Responder, options: ChatOptions | None = None) -> None:
        options = options or ChatOptions()
        self.responder = responder
        self.guard = Guard(options.helplines, responder.device) if options.crisis_guard else None
        self._lock = threading.Lock()

    def reply(self, messages: Messages, **decoding: Any) -> Reply:
        """`messages` is like `[{"role": "user", "content": "..."}]`. `decoding` is as for `reply_batch`."""
        return self.reply_batch([messages], **decoding)[0]

    def reply_batch(
        self,
        conversations: Sequence[Messages],
        *,
        temperature: float | None = None,
        top_p: float | None = None,
        max_tokens: int | None = None,
    ) -> list[Reply]:
        """A `temperature` of 0 is greedy and a higher one samples. Unset, the model's chat settings apply."""
        steering = Steering(temperature, top_p, max_tokens)
        turns = [Turn(to_history(messages)) for messages in conversations]
        batches = (turns[start : start + _BATCH_SIZE] for start in range(0, len(turns), _BATCH_SIZE))
        return [reply for batch in batches for reply in self.answer(batch, steering)]

    def answer(self, turns: Sequence[Turn], steering: Steering, screen_history: bool = True) -> list[Reply]:
        """The model speaks only where the guard has nothing to say, and is then checked."""
        with self._lock:
            histories = [turn.history for turn in turns]
            screened = self.guard.screen(histories, screen_history) if self.guard else [None] * len(turns)
            fixed = [reply or unreadable(history[-1]) for reply, history in zip(screened, histories, strict=True)]
            open_turns = self.responder.prepared([turn for turn, reply in zip(turns, fixed, strict=True) if not reply])
            steering = replace(steering, avoid=tactless_words) if self.guard else steering
            generated = self.responder.generate(open_turns, steering) if open_turns else []
            checked = iter(self.guard.vet(generated) if self.guard else generated)
            return [reply or next(checked) for reply in fixed]

    def count_tokens(self, text: str) -> int:
        with self._lock:
            return self.responder.count_tokens(text)


def load(model: str | Path, agent: Any = None, **options: Any) -> Listener:
    """Opens a zoo name or a model file. `options` are the agent's, such as `helplines="ours.yaml"`.

    `agent` is the class that trained the file, if that was an extension of ours.
    """
    path = str(zoo.locate(model))
    header = model_file.read_header(path)
    if not (responder := agent.RESPONDER if agent else responder_in(header)):
        raise InputError(f"{model} holds a {header['kind']} model, which can't chat.")
    origin = Origin(path, header)
    check_extension(origin, agent and agent.extension_name())
    given = {name: value for name, value in options.items() if value is not None}
    if unknown := set(given) - {*responder.OPTIONS.names(), *ChatOptions.names(), "truncate", "loglevel"}:
        raise InputError(f"{model} has no option {min(unknown)}.")
    values = {**responder.OPTIONS.CHAT_DEFAULTS, **header["decoding"], **given}
    values = responder.OPTIONS.settle(values, given, header["options"])
    return Listener(open_responder(responder, responder.OPTIONS.of(values), origin), ChatOptions.of(values))
