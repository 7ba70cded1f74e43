"""`parlai-cem serve -mf zoo:cem` under load, on this machine's loopback address."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from timing import Measured, as_messages, rate, sample_turns

Ask = Callable[[list[str]], str]


def serve_one_client(scale: int) -> Measured:
    histories = [turn.history for turn in sample_turns(100 * scale)]
    with _server() as (ask, _):
        return rate(ask, histories), "replies"


def serve_32_clients(scale: int) -> Measured:
    histories = [turn.history for turn in sample_turns(500 * scale)]
    with _server() as (ask, process), ThreadPoolExecutor(32) as pool:
        replies, memory, start = [], [], time.perf_counter()
        for count, reply in enumerate(pool.map(ask, histories), 1):
            replies.append(reply)
            if count % (len(histories) // 5) == 0:
                memory.append(f"{process.memory_info().rss / 1e9:.2f}")
        per_second = len(replies) / (time.perf_counter() - start)
        same = sum(ask(history) == reply for history, reply in zip(histories[:100], replies, strict=False))
    return (
        per_second,
        f"replies; {same} of 100 as when sent alone; GB after each fifth of {len(replies)}: {', '.join(memory)}",
    )


@contextmanager
def _server() -> Iterator[tuple[Ask, psutil.Process]]:
    arguments = [str(Path(sys.executable).with_name("parlai-cem")), "serve", "-mf", "zoo:cem", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        url, opener = process.stdout.readline().split()[-1], build_opener(ProxyHandler({}))

        def ask(history: list[str]) -> str:
            body = json.dumps({"messages": as_messages(history), "temperature": 0}).encode()
            with opener.open(
                Request(f"{url}/v1/chat/completions", body, {"Content-Type": "application/json"}), timeout=60
            ) as response:
                return json.load(response)["choices"][0]["message"]["content"]

        try:
            yield ask, psutil.Process(process.pid)
        finally:
            process.terminate()


JOBS = [serve_one_client, serve_32_clients]
