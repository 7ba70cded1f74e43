"""A live chat. The terminal, Python and the server all go through `screen`, and then `respond`."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from parlai_cem.chat.alerts import Alerts
from parlai_cem.chat.guard.guard import Guard, Verdict, unreadable
from parlai_cem.chat.guard.helplines import read_helplines
from parlai_cem.chat.guard.levels import State
from parlai_cem.chat.guard.replies import FOR_A_CHILD
from parlai_cem.chat.guard.vetting import tactless_words
from parlai_cem.chat.persona import Persona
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
    persona: str | None = option(None, "YAML file with a name, a greeting and house rules.")
    alert_url: str | None = option(None, "Post here when a conversation first reaches a crisis.")
    alert_text: bool = option(False, "Put the person's message in the alert.")


class Listener:
    """Answers chat-style conversations. Each call takes a whole one, and threads may share the listener."""

    def __init__(self, responder: Responder, options: ChatOptions | None = None) -> None:
        options = options or ChatOptions()
        self.responder, self.helplines = responder, read_helplines(options.helplines)
        self.guard = Guard(self.helplines, responder.SPEAKS_IN_A_CRISIS) if options.crisis_guard else None
        self.persona = Persona.read(options.persona) if options.persona else Persona()
        if self.persona.rules and not responder.FOLLOWS_PERSONA:
            raise InputError("This model can't follow a persona's rules. Use --engine-url or CEM over a --base-model.")
        if options.alert_url and not self.guard:
            raise InputError("--alert-url needs the crisis guard.")
        self._alerts = Alerts(options.alert_url, options.alert_text) if options.alert_url else None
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
        seed: int | None = None,
    ) -> list[Reply]:
        """A `temperature` of 0 is greedy and a higher one samples. Unset, the model's chat settings apply."""
        steering = Steering(temperature, top_p, max_tokens, seed)
        turns = [Turn(to_history(messages)) for messages in conversations]
        batches = (turns[start : start + _BATCH_SIZE] for start in range(0, len(turns), _BATCH_SIZE))
        return [reply for batch in batches for reply in self.answer(batch, steering)]

    def answer(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        return self.respond(turns, [self.screen(turn.history) for turn in turns], steering)

    def screen(self, history: Sequence[str], user: str | None = None) -> Verdict:
        """Waits for no language model, so a server can refer someone while it is busy."""
        verdict = self.guard.screen(history) if self.guard else Verdict(State(), unreadable(history[-1]))
        if verdict.is_new_crisis and self._alerts:
            self._alerts.send(str(verdict.state.kind), user, history[-1])
        return verdict

    def respond(self, turns: Sequence[Turn], verdicts: Sequence[Verdict], steering: Steering) -> list[Reply]:
        """The model speaks only where the guard has nothing fixed to say, and is then checked."""
        pairs = list(zip(turns, verdicts, strict=True))
        open_turns = [self._briefed(turn, verdict) for turn, verdict in pairs if not verdict.fixed]
        generated, answered = iter(self._generate(open_turns, steering) if open_turns else []), []
        for turn, verdict in pairs:
            reply = Reply(verdict.fixed) if verdict.fixed else _stopped(next(generated), steering.stop)
            if self.guard and not verdict.fixed:
                reply = self.guard.vet(reply, verdict, turn.history)
            answered.append(verdict.marked(reply))
        return answered

    def _briefed(self, turn: Turn, verdict: Verdict) -> Turn:
        parts = (turn.persona, self.persona.prompt, FOR_A_CHILD * verdict.state.is_minor)
        return replace(turn, persona=" ".join(filter(None, parts)))

    def _generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        steering = replace(steering, avoid=tactless_words) if self.guard else steering
        with self._lock:
            return self.responder.generate(self.responder.prepared(turns), steering)


def _stopped(reply: Reply, stops: Sequence[str]) -> Reply:
    ends = [reply.text.index(stop) for stop in stops if stop and stop in reply.text]
    return replace(reply, text=reply.text[: min(ends)], was_cut=False) if ends else reply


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
    values = responder.OPTIONS.settle(values, given, header)
    return Listener(open_responder(responder, responder.OPTIONS.of(values), origin), ChatOptions.of(values))
