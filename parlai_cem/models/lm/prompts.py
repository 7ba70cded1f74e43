"""Conversations as token ids: the model's chat template, or DialoGPT's end-of-text joining."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from jinja2 import TemplateError

from parlai_cem.data.errors import InputError
from parlai_cem.data.messages import to_messages
from parlai_cem.data.turns import AFFECTIVE_RELATION, Inferences, Turn

# A Unicode noncharacter. Text is tokenized separately on each side of it.
_CUT = "\uffff"
_PROBE = "Probe"
# Follows each of the speaker's messages when the model has an emotion head.
EMOTION_CUE = " I felt so"
# Some templates would change the prompt every day.
_TODAY, _FIXED_DATE = re.compile(r"""strftime_now\((["'])(.*?)\1\)"""), datetime(2025, 1, 1)


def marks_roles(tokenizer: Any) -> bool:
    """DialoGPT's template only joins the turns, so it would read a system prompt as one of them."""
    return bool(tokenizer.chat_template) and "role" in str(tokenizer.chat_template)


class Prompter:
    def __init__(self, tokenizer: Any, system_prompt: str, limit: int) -> None:
        self.tokenizer, self.system_prompt, self.limit = tokenizer, system_prompt, limit
        if isinstance(template := tokenizer.chat_template, str):
            tokenizer.chat_template = _TODAY.sub(lambda call: repr(_FIXED_DATE.strftime(call[2])), template)
        added = {*tokenizer.get_added_vocab(), *tokenizer.all_special_tokens}
        specials = sorted(token for token in added if len(token.strip()) > 1)
        self._special_start = re.compile(f"(?={'|'.join(map(re.escape, specials))})(.)" if specials else "(?!)(.)")
        self.special_ids = sorted(tokenizer.convert_tokens_to_ids(specials))
        self.end = self._find_end_token()
        if len(self._render([""])) >= limit:
            raise InputError(f"--text-truncate {limit} leaves no room after the chat template and system prompt.")

    def make_compact(self) -> None:
        """A usual chat template spends a dozen tokens on each exchange, and a CPU a quarter of a second on those."""
        self.tokenizer.chat_template = (
            "{% for m in messages %}{% if m['role'] == 'user' %}{{ '> ' }}{% endif %}"
            f"{{{{ m['content'] + {self.tokenizer.convert_ids_to_tokens(self.end)!r} }}}}{{% endfor %}}"
        )

    def last_word_offset(self) -> int:
        """How far from a prompt's end the last token of its last message is."""
        endings = zip(*(reversed(self._render([text])) for text in ("so so", "so a")), strict=False)
        return next(place for place, (first, second) in enumerate(endings, 1) if first != second)

    def text_ids(self, text: str) -> list[int]:
        return self._encode(self._defused(text))

    def prompt_ids(self, history: Sequence[str], persona: str = "") -> list[int]:
        """At most `limit` tokens. The oldest exchanges go first, then the start of the last message."""
        history = list(history)
        if sum(map(len, history)) > self.limit:
            size, start = len(self.text_ids(history[-1])), len(history) - 1
            while start > 0 and size <= self.limit:
                size += sum(len(self.text_ids(text)) for text in history[max(0, start - 2) : start])
                start = max(0, start - 2)
            history = history[start:]
        while (excess := len(ids := self._render(history, persona)) - self.limit) > 0:
            if not any(history):
                raise InputError(f"The persona leaves no room for a message in --text-truncate {self.limit}.")
            if len(history) > 1:
                history = history[2 - (len(history) + 1) % 2 :]
            else:
                kept = self.tokenizer.decode(self.text_ids(history[0])[excess:])
                history = [kept if len(kept) < len(history[0]) else history[0][excess:]]
        return ids

    def _render(self, history: Sequence[str], persona: str = "") -> list[int]:
        texts = [self._defused(text) for text in history]
        if not self.tokenizer.chat_template:
            return [token for text in texts for token in (*self._encode(text), self.end)]
        system_prompt = f"{self.system_prompt} {self._defused(persona)}" if persona else self.system_prompt
        try:
            return self._encode(self._template(to_messages(texts, system_prompt), add_generation_prompt=True))
        except InputError:
            if len(texts) % 2:
                raise
            return self._render(history[1:], persona)  # Some templates refuse a listener who speaks first.

    def _template(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=add_generation_prompt, enable_thinking=False
            )
        except TemplateError as error:
            raise InputError(
                f"The model's chat template refused the conversation: {error}. Try --system-prompt ''."
            ) from error

    def _find_end_token(self) -> int:
        """The token that closes a reply, which in many templates is not the end of text."""
        closing = []
        if self.tokenizer.chat_template:
            rendered = self._template(
                [*to_messages(["Hi"], self.system_prompt), {"role": "assistant", "content": _PROBE}], False
            )
            closing = self._encode(rendered.rpartition(_PROBE)[2])
        end = next((token for token in closing if token in self.special_ids), self.tokenizer.eos_token_id)
        if end is None:
            raise InputError("The model's tokenizer has no end-of-text token.")
        return end

    def _defused(self, text: str) -> str:
        """Cuts each special-token string after its first character, so that it stays ordinary text."""
        return self._special_start.sub(rf"\1{_CUT}", text.replace(_CUT, ""))

    def _encode(self, text: str) -> list[int]:
        parts = (self.tokenizer.encode(part, add_special_tokens=False, verbose=False) for part in text.split(_CUT))
        return [token for part in parts for token in part]


def with_commonsense(text: str, inferences: Inferences) -> str:
    feelings = ", ".join(inferences["xReact"][:2])
    return f"{text}\n(feels {feelings}; wants {inferences['xWant'][0]}; {inferences['xEffect'][0]})"


def with_notes(turn: Turn, cognitive: Sequence[str]) -> list[str]:
    """The history, with a few words of inferences after each of the speaker's messages.

    Earlier messages keep theirs, so that one prompt is the start of the next and is read only once.
    """
    history = list(turn.history)
    for place, found in zip(range(len(history) - 1, -1, -2), [turn.inferences, *turn.earlier_inferences], strict=False):
        if found:
            phrases = [phrase.removeprefix("to ") for relation in cognitive for phrase in found[relation][:1]]
            history[place] += " [ " + "; ".join([" ".join(found[AFFECTIVE_RELATION][:2]), *phrases])
    return history
