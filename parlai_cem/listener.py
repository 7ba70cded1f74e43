"""The Python API."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from parlai.core.build_data import modelzoo_path
from parlai.core.loader import load_agent_module
from parlai.core.params import ParlaiParser
from parlai.utils import logging

from parlai_cem import model_file
from parlai_cem.agent.base import ListenerAgent
from parlai_cem.errors import InputError
from parlai_cem.messages import Messages, to_history
from parlai_cem.turns import Reply, Turn

__all__ = ["Listener", "Reply", "load"]

_BATCH_SIZE = 64


class Listener:
    """Answers chat-style conversations. It keeps nothing between calls, and threads may share it."""

    def __init__(self, agent: ListenerAgent) -> None:
        self.agent = agent
        self._lock = threading.Lock()
        agent.model.eval()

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
        check_decoding(temperature, top_p, max_tokens)
        search = self.agent.search()
        if temperature == 0:
            search = replace(search, method="greedy")
        elif temperature is not None or top_p is not None:
            search = replace(search, method="nucleus", temperature=temperature or 1.0, top_p=top_p or search.top_p)
        search = replace(search, max_length=min(search.max_length, max_tokens or search.max_length))
        turns = [Turn(to_history(messages)) for messages in conversations]
        with self._lock:
            batches = (turns[start : start + _BATCH_SIZE] for start in range(0, len(turns), _BATCH_SIZE))
            return [reply for batch in batches for reply in self.agent.reply_live(batch, search)]

    def count_tokens(self, text: str) -> int:
        with self._lock:
            return len(self.agent.token_ids(text))


def check_decoding(temperature: Any, top_p: Any, max_tokens: Any) -> None:
    if temperature is not None and not (
        type(temperature) in (int, float) and (temperature == 0 or 1e-4 <= temperature <= 2)
    ):
        raise InputError("temperature must be 0, or a number from 0.0001 to 2.")
    if top_p is not None and not (type(top_p) in (int, float) and 1e-6 <= top_p <= 1):
        raise InputError("top_p must be a number above 0 and at most 1.")
    if max_tokens is not None and not (type(max_tokens) is int and max_tokens > 0):
        raise InputError("max_tokens must be a whole number above 0.")


def load(model: str | Path, **options: Any) -> Listener:
    """Opens a zoo name or a model file. `options` are the agent's, such as `helplines="ours.yaml"`."""
    parser = ParlaiParser(add_model_args=True)
    datapath = parser.parse_kwargs(**{name: options[name] for name in options if name == "datapath"})["datapath"]
    try:
        path = modelzoo_path(datapath, str(model))
    except ImportError as error:
        raise InputError(f"There is no {model}. The zoo has zoo:cem, zoo:coral and zoo:coral_large.") from error
    header = model_file.read_header(path)
    if header["kind"] not in ("cem", "coral"):
        raise InputError(f"{model} holds a {header['kind']} model, which can't chat.")
    parser.set_defaults(interactive_mode=True)
    try:
        given = {name: value for name, value in options.items() if value is not None}
        opt = parser.parse_kwargs(**{**header["decoding"], **given, "model": header["kind"], "model_file": path})
    except (KeyError, ValueError) as error:
        raise InputError(f"Bad option for {model}: {error}") from error
    logging.set_log_level(opt["loglevel"].upper())
    return Listener(load_agent_module(header["kind"])(opt))
