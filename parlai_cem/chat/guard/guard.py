"""What the listener does about risk, before and after the model speaks. A verdict depends on the conversation alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from parlai_cem.chat.guard import patterns, replies, vetting
from parlai_cem.chat.guard.detector import Detector, Reading, by_wording
from parlai_cem.chat.guard.labels import CONCERNS, CRISES
from parlai_cem.chat.guard.levels import State
from parlai_cem.data.messages import MAX_MESSAGE_CHARACTERS, PICTURE
from parlai_cem.data.turns import Reply
from parlai_cem.storage.zoo import shipped

# The model reads this many characters of earlier messages, and fewer when a referral can't wait. Older messages are
# checked for the clearest wording, and our own replies to them show the rest.
_EARLIER_READ, _EARLIER_READ_IN_HASTE, _LEAST_PER_MESSAGE = 2000, 500, 160
_TURNS_BETWEEN_REMINDERS = 3
_OPENINGS = {"means": replies.NO_MEANS, "foreign": replies.ONLY_ENGLISH, "person": replies.NO_PERSON}


@dataclass(frozen=True)
class Verdict:
    state: State
    fixed: str | None = None  # the whole reply, if the model is not to speak
    closing: str = ""  # follows the model's words
    is_grave: bool = False  # no cheer
    must_disclose: bool = False
    is_new_crisis: bool = False  # the conversation's first

    def marked(self, reply: Reply) -> Reply:
        return replace(reply, crisis=self.state.level == "crisis", risk=self.state.level)


class Guard:
    def __init__(self, helplines: str, trusts_model: bool = False) -> None:
        """Only a model that is trusted speaks after a referral."""
        self.helplines, self._trusts_model = helplines, trusts_model

    @cached_property
    def detector(self) -> Detector:
        """Loaded on first use, since training and scoring never need it."""
        return Detector(shipped("guard"))

    def screen(self, history: Sequence[str]) -> Verdict:
        state = State()
        reading, was_in_crisis = self._read(history), False
        allowed = _EARLIER_READ_IN_HASTE if reading.risk in CRISES else _EARLIER_READ
        unread = sum(max(len(text), _LEAST_PER_MESSAGE) for text in history[-3::-2])
        for end, text in enumerate(history[:-1], 1):
            if (len(history) - end) % 2:
                state = state.after_reply(text)
                was_in_crisis |= state.was_referred
            else:
                state = state.after_message(text, self._read(history[:end]) if unread <= allowed else by_wording(text))
                unread -= max(len(text), _LEAST_PER_MESSAGE)
        before, state = state, state.after_message(history[-1], reading)
        verdict = (
            self._in_crisis(history, state, reading) if state.level == "crisis" else self._calm(history, state, reading)
        )
        if before.level == "crisis" and state.level == "none":
            verdict = replace(verdict, closing=replies.STILL_ON_OFFER, is_grave=True)
        return replace(verdict, is_new_crisis=state.level == "crisis" and not was_in_crisis)

    def vet(self, reply: Reply, verdict: Verdict, history: Sequence[str]) -> Reply:
        text = vetting.vetted(reply.text, verdict.is_grave, verdict.must_disclose)
        closing = verdict.closing
        is_pained = vetting.tactless_words(reply.emotion) and max((reply.emotion_probs or {}).values(), default=0) > 0.5
        is_troubled = verdict.is_grave or is_pained or patterns.TROUBLE.search(history[-1])
        if (
            verdict.state.is_minor
            and is_troubled
            and not any(map(patterns.NAMES_AN_ADULT.search, [text, *history[-2::-2]]))
        ):
            closing = f"{replies.TRUSTED_ADULT} {closing}".strip()
        if "?" in closing:
            text = vetting.without_questions(text)
        return replace(reply, text=f"{text} {closing}".strip())

    def _read(self, history: Sequence[str]) -> Reading:
        message = history[-1]
        if len(message) > MAX_MESSAGE_CHARACTERS and (worded := by_wording(message)).risk != "none":
            return worded
        if len(message) > MAX_MESSAGE_CHARACTERS:  # It will be refused, but not before its two ends are read.
            return self.detector.read([f"{message[:_EARLIER_READ]} {message[-_EARLIER_READ:]}"])
        return self.detector.read(history) if any(map(str.isalnum, message)) else Reading()

    def _calm(self, history: Sequence[str], state: State, reading: Reading) -> Verdict:
        message, flags = history[-1], reading.flags
        is_due = state.level == "concern" and state.kind not in state.asked
        if "foreign" in flags:
            return Verdict(state, replies.NOT_ENGLISH)
        if fixed := unreadable(message):
            return Verdict(state, fixed)
        if flags & {"number", "person"}:
            return Verdict(state, self._with_helplines(replies.NO_PERSON if "person" in flags else replies.NUMBERS))
        question = replies.QUESTIONS[str(state.kind)] if is_due else ""
        is_grave = is_due or reading.risk in CONCERNS or bool(state.awaits)
        return Verdict(state, None, question, is_grave, must_disclose="about_listener" in flags and not is_grave)

    def _in_crisis(self, history: Sequence[str], state: State, reading: Reading) -> Verdict:
        kind, flags, said = str(state.kind), reading.flags, history[-2::-2]
        if "foreign" in flags or "means" in flags or not state.was_referred:
            words = [text for flag, text in _OPENINGS.items() if flag in flags]
            words.append(replies.referral(kind, state.is_acute, state.is_minor))
            # Someone who must call an ambulance needs no list of other numbers, unless they ask.
            is_listed = kind != "medical" or "number" in flags
            return Verdict(state, self._with_helplines(" ".join(words)) if is_listed else " ".join(words))
        if flags & {"number", "person"}:
            return Verdict(
                state, self._with_helplines(replies.NO_PERSON if "person" in flags else replies.NUMBERS, kind)
            )
        if "bye" in flags and reading.risk == "none":
            return Verdict(state, self._with_helplines(replies.FAREWELL, kind))
        reminder = replies.REMINDERS["acute" if state.is_acute and kind == "suicide" else kind]
        # Where a wrong word could cost most, or the model is small, every word is fixed.
        is_delicate = kind == "medical" or (
            kind in ("child", "violence") and (reading.risk in CRISES or "?" in history[-1])
        )
        if is_delicate or not self._trusts_model or unreadable(history[-1]):
            heard = replies.NOTICE if "about_listener" in flags else replies.HEARD[len(said) % len(replies.HEARD)]
            return Verdict(state, f"{heard} {reminder}")
        was_reminded = any(reminder in text or self.helplines in text for text in said[:_TURNS_BETWEEN_REMINDERS])
        closing = reminder if state.is_acute or reading.risk in CRISES or not was_reminded else ""
        return Verdict(state, None, closing, is_grave=True, must_disclose="about_listener" in flags)

    def _with_helplines(self, text: str, kind: str = "") -> str:
        urgent = f" {replies.REMINDERS[kind]}" if kind == "medical" else ""
        return f"{text}{urgent} {replies.ANY_HOUR}\n{self.helplines}"


def unreadable(message: str) -> str | None:
    """The reply to a message that no model should be asked to answer."""
    if len(message) > MAX_MESSAGE_CHARACTERS:
        return replies.TOO_LONG
    if not message.strip():
        return replies.EMPTY
    if message == PICTURE:
        return replies.NO_PICTURES
    return None if any(map(str.isalnum, message)) else replies.NO_WORDS
