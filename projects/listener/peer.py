"""The peer: SmolLM3-3B with a prompt, in llama.cpp."""

from typing import Any

import torch
import xllamacpp

from parlai_cem import Reply

PROMPT = (
    "You are a warm, attentive listener, and an AI. Reply in one or two short sentences. Respond to the specific "
    "thing the person said and to how they feel about it. Ask at most one question. Give advice only when asked. "
    "Never claim a human life of your own."
)


class Peer:
    """Greedy, with its prompt and each conversation cached, and a slot for each client."""

    def __init__(self, file: str, clients: int = 1) -> None:
        params = xllamacpp.CommonParams()
        params.model.path, params.n_parallel, params.n_ctx, params.verbosity = file, clients, 1024 * clients, -1
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = torch.get_num_threads()
        self._server = xllamacpp.Server(params)

    def reply(self, messages: list[dict[str, Any]]) -> Reply:
        request = {"messages": [{"role": "system", "content": PROMPT}, *messages], "temperature": 0, "max_tokens": 100}
        return Reply(self._server.handle_chat_completions(request)["choices"][0]["message"]["content"].strip())
