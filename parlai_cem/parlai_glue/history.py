"""A bounded record of who said what."""

from typing import Any

from parlai.core.message import Message
from parlai.core.torch_agent import History

from parlai_cem.data.messages import MAX_MESSAGES
from parlai_cem.data.text import encodable


class Dialogue(History):
    """Utterances in strict alternation. Messages in a row from one side join into one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._speaker_was_last = False

    def parse(self, text: str) -> list[int]:
        return []

    def update_history(self, obs: Message, temp_history: str | None = None) -> None:
        if obs.get("text") is not None:
            self._add(obs["text"], by_speaker=True)

    def add_reply(self, text: str) -> None:
        self._add(text, by_speaker=False)

    def _add(self, text: str, by_speaker: bool) -> None:
        utterances = self.history_strings
        text = encodable(text)
        if utterances and by_speaker == self._speaker_was_last:
            text = f"{utterances.pop()}\n{text}"
        utterances.append(text)
        del utterances[:-MAX_MESSAGES]
        self._speaker_was_last = by_speaker
