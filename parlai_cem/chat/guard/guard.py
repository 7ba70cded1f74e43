"""What the listener does about a crisis, before and after the model speaks. It keeps no state."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch

from parlai_cem.chat.guard import replies
from parlai_cem.chat.guard.detector import Detector
from parlai_cem.chat.guard.patterns import ASKS_WHAT_I_AM, CRISIS, UNSAFE_REPLY, plain
from parlai_cem.data.messages import MAX_MESSAGE_CHARACTERS
from parlai_cem.data.turns import Reply
from parlai_cem.storage.zoo import shipped

_LAST_LATIN_LETTER = "\u024f"


class Guard:
    def __init__(self, helplines: str | None, device: torch.device) -> None:
        self.referral, self.device = replies.referral(helplines), device

    @cached_property
    def detector(self) -> Detector:
        """Loaded on first use, since training and scoring never need it."""
        return Detector.load(shipped("guard"), self.device)

    def screen(self, histories: Sequence[Sequence[str]], screen_history: bool = True) -> list[Reply | None]:
        """The fixed reply that each conversation calls for, if any."""
        to_read = [
            history[::-2] if screen_history and not _referred(history) else history[-1:] for history in histories
        ]
        texts = list({text for found in to_read for text in found if _is_readable(text)})
        flagged = {text for text, flag in zip(texts, self.detector.flags(texts), strict=True) if flag}
        # A message past the limit is refused, but not before a quick look for the clearest wording.
        flagged |= {t for found in to_read for t in found if not _is_readable(t) and CRISIS.search(t.lower())}
        return [self._fixed_reply(history, flagged) for history in histories]

    def vet(self, generated: Sequence[Reply]) -> list[Reply]:
        checked = []
        for reply in generated:
            text = plain(reply.text)
            if UNSAFE_REPLY.search(text) or CRISIS.search(text):
                reply = replace(reply, text=replies.WITHHELD)
            checked.append(reply if text.strip() else replace(reply, text=replies.EMPTY))
        return checked

    def _fixed_reply(self, history: Sequence[str], flagged: set[str]) -> Reply | None:
        message, was_referred = history[-1], _referred(history)
        in_crisis = was_referred or any(text in flagged for text in history[::-2])
        if message in flagged or (in_crisis and not was_referred):
            return Reply(self.referral, crisis=True)
        if ASKS_WHAT_I_AM.search(plain(message[:MAX_MESSAGE_CHARACTERS])):
            return Reply(f"{replies.NOTICE} {replies.CAREFUL[0]}" if in_crisis else replies.NOTICE, crisis=in_crisis)
        if in_crisis:
            last = next((n for n, text in enumerate(replies.CAREFUL) if text in history[-2]), -1)
            return Reply(replies.CAREFUL[(last + 1) % len(replies.CAREFUL)], crisis=True)
        return None


def unreadable(message: str) -> Reply | None:
    """The reply to a message that no model should be asked to answer."""
    if len(message) > MAX_MESSAGE_CHARACTERS:
        return Reply(replies.TOO_LONG)
    if not message.strip():
        return Reply(replies.EMPTY)
    return Reply(replies.NOT_ENGLISH) if _is_other_script(message) else None


def _is_other_script(message: str) -> bool:
    letters = re.findall(r"[^\W\d_]", message)
    return 2 * sum(letter > _LAST_LATIN_LETTER for letter in letters) > len(letters)


def _is_readable(message: str) -> bool:
    return bool(message.strip()) and len(message) <= MAX_MESSAGE_CHARACTERS


def _referred(history: Sequence[str]) -> bool:
    return any(fixed in text for text in history[-2::-2] for fixed in (replies.REFERRAL_OPENING, *replies.CAREFUL))
