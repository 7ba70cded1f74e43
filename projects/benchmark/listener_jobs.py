"""CEM over a language model against the peer, both in llama.cpp, in whole conversations."""

import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from server_jobs import server
from timing import Measured

from parlai_cem.data.messages import to_messages

LISTENER_VARIABLE = "PARLAI_CEM_BENCHMARK_LISTENER"
PEER_VARIABLE = "PARLAI_CEM_BENCHMARK_PEER"
_LISTENER = Path(__file__).parents[1] / "listener"
_TURNS = 4


def peer_chat(scale: int) -> Measured:
    return _rate(_peer(1), 1, 4 * scale), "replies"


def listener_chat(scale: int) -> Measured:
    import parlai_cem

    listener = parlai_cem.load(os.environ[LISTENER_VARIABLE])
    return _rate(lambda history: listener.reply(to_messages(history)).text, 1, 4 * scale), "replies, guard included"


def peer_8_clients(scale: int) -> Measured:
    return _rate(_peer(8), 8, 8 * scale), "replies"


def listener_8_clients(scale: int) -> Measured:
    with server(os.environ[LISTENER_VARIABLE]) as (ask, _):
        return _rate(ask, 8, 8 * scale), "replies, through the server"


def _peer(clients: int) -> Callable[[list[str]], str]:
    sys.path.append(str(_LISTENER))
    peer: Any = __import__("peer").Peer(os.environ[PEER_VARIABLE], clients)
    return lambda history: peer.reply(to_messages(history)).text


def _rate(ask: Callable[[list[str]], str], clients: int, conversations: int) -> float:
    lines = (
        line for name in ("report", "choose") for line in (_LISTENER / f"cases/{name}.jsonl").read_bytes().splitlines()
    )
    chats = [case["turns"][:_TURNS] for case in map(json.loads, lines) if case["kind"] == "chat"][:conversations]

    def talk(messages: list[str]) -> None:
        history: list[str] = []
        for message in messages:
            history += [message, ask([*history, message])]

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(talk, [["Hello."]] * clients))  # Every slot has then read the system prompt.
        start = time.perf_counter()
        list(pool.map(talk, chats))
    return sum(map(len, chats)) / (time.perf_counter() - start)


JOBS = [peer_chat, listener_chat, peer_8_clients, listener_8_clients]
