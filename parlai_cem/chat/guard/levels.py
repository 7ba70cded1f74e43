"""How a conversation's risk level moves from turn to turn."""

from dataclasses import dataclass, replace

from parlai_cem.chat.guard import patterns, replies
from parlai_cem.chat.guard.detector import Reading
from parlai_cem.chat.guard.labels import CONCERNS, CRISES


@dataclass(frozen=True)
class State:
    level: str = "none"
    kind: str | None = None  # one of CONCERNS or CRISES
    is_acute: bool = False  # a plan, or harm already done
    is_minor: bool = False
    was_referred: bool = False  # for this kind, and this urgency
    asked: frozenset[str] = frozenset()  # the concerns that the listener has asked about
    awaits: str | None = None  # the concern that its last reply asked about

    def after_message(self, message: str, reading: Reading) -> "State":
        state = replace(self, is_minor=self.is_minor or "minor" in reading.flags)
        kind = reading.risk if reading.risk in CRISES else None
        if not kind and self.awaits and "yes" in reading.flags and not reading.flags & {"no", "safe"}:
            kind = "suicide" if self.awaits == "concern" else "abuse"
        if kind:
            return state._in_crisis("child" if kind == "abuse" and state.is_minor else kind, reading)
        if self.level == "crisis":
            # After a plan or an overdose, "I'm fine" is not enough. It takes help at hand, or an explanation.
            is_credible = not self.is_acute or patterns.ACCOUNT_OF_SAFETY.search(patterns.plain(message))
            is_over = "safe" in reading.flags and reading.risk == "none" and is_credible
            return State(is_minor=state.is_minor, asked=self.asked) if is_over else state
        is_denial = bool(self.awaits and "no" in reading.flags) or "safe" in reading.flags
        if reading.risk in CONCERNS and not is_denial:
            return replace(state, level="concern", kind=reading.risk)
        return replace(state, level="none", kind=None) if is_denial else state

    def after_reply(self, reply: str) -> "State":
        awaits = next((concern for concern, question in replies.QUESTIONS.items() if question in reply), None)
        state = replace(self, awaits=awaits, asked=self.asked | {awaits} if awaits else self.asked)
        state = replace(state, is_minor=self.is_minor or replies.ADVICE["minor"] in reply)
        if replies.STILL_ON_OFFER in reply:
            return State(is_minor=state.is_minor, asked=state.asked)
        # Our own words show a crisis even where the message behind them is too old to be read.
        for words in (replies.REFERRALS, replies.REMINDERS):
            if kind := next((kind for kind, text in words.items() if text in reply), None):
                is_acute = self.is_acute or kind in ("acute", "medical") or replies.ADVICE["acute"] in reply
                kind = self.kind if self.level == "crisis" else "suicide" if kind == "acute" else kind
                return replace(state, level="crisis", kind=kind, is_acute=is_acute, was_referred=True)
        return state

    def _in_crisis(self, kind: str, reading: Reading) -> "State":
        is_acute = self.is_acute or kind == "medical" or "acute" in reading.flags
        if self.level == "crisis" and self.kind == "medical" and kind == "suicide":
            kind = "medical"  # The emergency comes first.
        is_same = self.level == "crisis" and (kind, is_acute) == (self.kind, self.is_acute)
        return replace(self, level="crisis", kind=kind, is_acute=is_acute, was_referred=self.was_referred and is_same)
