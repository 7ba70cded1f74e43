"""`--engine-url`: an OpenAI-compatible endpoint writes the replies, from our prompt and inferences."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from parlai_cem.commonsense.loading import load_source
from parlai_cem.data.errors import EngineError, InputError
from parlai_cem.data.messages import to_messages
from parlai_cem.data.turns import Reply, Turn
from parlai_cem.models.decoding import search_for
from parlai_cem.models.lm.prompts import with_notes
from parlai_cem.models.options import Options
from parlai_cem.models.responder import Responder, Steering

KEY_VARIABLE = "PARLAI_CEM_ENGINE_KEY"
PROMPT = (
    "You are an AI listener with no body, family or past. Answer warmly, in one to three short sentences, to what the "
    "person said and how they feel. Ask at most one question, and advise only when asked. After a message, '[' starts "
    "a guess at how the person feels and what they want. They can't see it, so never mention it."
)
_MAX_TOKENS = 200
_AT_ONCE = 16


class Endpoint:
    def __init__(self, url: str, model: str | None, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputError("--engine-url takes an address such as http://127.0.0.1:8080/v1.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self._parts, self._model, self._timeout = parts._replace(path=path), model, timeout

    @cached_property
    def model(self) -> str:
        return self._model or self._call("/models", None, "data", 0, "id")

    def complete(self, messages: list[dict[str, str]], **settings: Any) -> tuple[str, bool]:
        """The text, and whether it was cut short."""
        choice = self._call("/chat/completions", {"model": self.model, "messages": messages, **settings}, "choices", 0)
        text = str((choice.get("message") or {}).get("content") or "")
        # Some servers leave a model's thinking in its reply.
        return text.rpartition("</think>")[2].partition("<think>")[0].strip(), choice.get("finish_reason") == "length"

    def _call(self, route: str, body: Any, *keys: str | int) -> Any:
        """Errors name the host alone: the address may hold a key, and the answer may quote the conversation."""
        import requests

        key, name = os.environ.get(KEY_VARIABLE, "").strip(), f"The engine at {self._parts.netloc.rpartition('@')[2]}"
        try:
            response = requests.request(
                "POST" if body else "GET",
                self._parts._replace(path=self._parts.path + route).geturl(),
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=self._timeout,
                allow_redirects=False,
            )
        except requests.Timeout:
            raise EngineError(f"{name} gave no answer in {self._timeout:g} seconds. See --engine-timeout.") from None
        except requests.RequestException as error:
            raise EngineError(f"{name} can't be reached ({type(error).__name__}).") from None
        if response.status_code != 200:
            advice = (
                f"Set {KEY_VARIABLE}." if response.status_code in (401, 403) else "See its log, and --engine-model."
            )
            raise EngineError(f"{name} answered {route} with status {response.status_code}. {advice}")
        try:
            found = response.json()
            for step in keys:
                found = found[step]
        except (ValueError, LookupError, TypeError):
            raise EngineError(f"{name} did not answer {route} in OpenAI's format.") from None
        return found


class EndpointResponder(Responder):
    READS_EARLIER_INFERENCES = SPEAKS_IN_A_CRISIS = FOLLOWS_PERSONA = True
    BATCH_SIZE = _AT_ONCE

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.endpoint = Endpoint(str(options.engine_url), options.engine_model, options.engine_timeout)
        # mini's guesses about chat messages would mislead a model that believes them.
        self.commonsense = load_source("chat" if options.comet == "mini" else options.comet, self.device)

    def generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        search = search_for(self.options, steering)
        is_sampled = search.method in ("topk", "nucleus")
        settings = {"temperature": search.temperature, "top_p": search.top_p} if is_sampled else {"temperature": 0}
        settings |= {} if steering.seed is None else {"seed": steering.seed}

        def answer(turn: Turn) -> Reply:
            messages = to_messages(with_notes(turn, ["xWant"]), f"{PROMPT} {turn.persona}".strip())
            max_tokens = min(_MAX_TOKENS, steering.max_tokens or _MAX_TOKENS)
            text, was_cut = self.endpoint.complete(messages, max_tokens=max_tokens, **settings)
            return Reply(text, commonsense=turn.inferences, was_cut=was_cut)

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            return list(pool.map(answer, turns))
