"""Answers the requests that are waiting in one batch, on one worker thread."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from parlai_cem.chat.listener import Listener
from parlai_cem.data.messages import Messages
from parlai_cem.data.turns import Reply
from parlai_cem.nn.hardware import MemorySweeper

MAX_WAITING = 128
_MAX_BATCH = 32


class Answer(NamedTuple):
    reply: Reply
    prompt_tokens: int
    reply_tokens: int


class _Job(NamedTuple):
    messages: Messages
    history: list[str]
    decoding: dict[str, Any]
    answer: "asyncio.Future[Answer]"


class Batcher:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._waiting: deque[_Job] = deque()
        self._sweeper = MemorySweeper(_MAX_BATCH)
        self._worker = ThreadPoolExecutor(1)
        self._draining: asyncio.Task[None] | None = None

    async def answer(self, messages: Messages, history: list[str], decoding: dict[str, Any]) -> Answer:
        if len(self._waiting) >= MAX_WAITING:
            raise asyncio.QueueFull
        job = _Job(messages, history, decoding, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return await job.answer

    async def _drain(self) -> None:
        while self._waiting:
            batch = [job for job in self._waiting if job.decoding == self._waiting[0].decoding][:_MAX_BATCH]
            for job in batch:
                self._waiting.remove(job)
            results: list[Answer] | Exception
            try:
                results = await asyncio.get_running_loop().run_in_executor(self._worker, self._run, batch)
            except Exception as error:  # Whatever went wrong, each waiting request must hear of it.
                results = error
            for index, job in enumerate(batch):
                if job.answer.done():
                    continue
                if isinstance(results, Exception):
                    job.answer.set_exception(results)
                else:
                    job.answer.set_result(results[index])

    def _run(self, batch: list[_Job]) -> list[Answer]:
        count = self._listener.count_tokens
        replies = self._listener.reply_batch([job.messages for job in batch], **batch[0].decoding)
        self._sweeper.count(len(batch))
        return [Answer(r, sum(map(count, job.history)), count(r.text)) for job, r in zip(batch, replies, strict=True)]
