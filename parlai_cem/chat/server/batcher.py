"""Screens each request as it comes, and has the model answer those that are waiting in one batch."""

import asyncio
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from parlai_cem.chat.guard.guard import Verdict
from parlai_cem.chat.guard.patterns import MAY_BE_URGENT
from parlai_cem.chat.listener import Listener
from parlai_cem.data.turns import Reply, Turn
from parlai_cem.models.responder import Steering
from parlai_cem.nn.hardware import MemorySweeper

MAX_WAITING = 128
_SHORT_MESSAGE = 600  # characters
_TURNS_BETWEEN_SWEEPS = 32


class _Job(NamedTuple):
    turn: Turn
    verdict: Verdict
    steering: Steering
    reply: "asyncio.Future[Reply]"


class Batcher:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._waiting: deque[_Job] = deque()
        # So that neither long messages nor many ordinary ones hold up a cry for help.
        self._lanes = {name: ThreadPoolExecutor(1) for name in ("urgent", "short", "long")}
        self._unscreened = dict.fromkeys(self._lanes, 0)
        self._worker, self._sweeper = ThreadPoolExecutor(1), MemorySweeper(_TURNS_BETWEEN_SWEEPS)
        self._draining: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> int:
        return len(self._waiting) + sum(self._unscreened.values())

    async def answer(self, history: list[str], steering: Steering, user: str | None) -> Reply:
        """Cancelling this drops whatever has not yet begun."""
        turn, verdict = Turn(history), await self._screen(history, user)
        if verdict.fixed:
            return self._listener.respond([turn], [verdict], steering)[0]
        if len(self._waiting) >= MAX_WAITING:
            raise asyncio.QueueFull
        job = _Job(turn, verdict, steering, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        try:
            return await job.reply
        finally:
            if job in self._waiting:
                self._waiting.remove(job)

    async def _screen(self, history: list[str], user: str | None) -> Verdict:
        lane = (
            "long" if len(history[-1]) > _SHORT_MESSAGE else "urgent" if MAY_BE_URGENT.search(history[-1]) else "short"
        )
        if self._unscreened[lane] >= MAX_WAITING:
            raise asyncio.QueueFull
        self._unscreened[lane] += 1
        try:
            return await asyncio.wrap_future(self._lanes[lane].submit(self._listener.screen, history, user))
        finally:
            self._unscreened[lane] -= 1

    async def _drain(self) -> None:
        while self._waiting:
            size, steering = self._listener.responder.BATCH_SIZE, self._waiting[0].steering
            # Requests that came together are still being screened, and a fuller batch is faster for all.
            for _ in range(size):
                if len(self._waiting) < size and self._unscreened["short"] + self._unscreened["urgent"]:
                    await asyncio.sleep(0.03)
            # A seed must give the same reply whoever else is waiting.
            batch = [job for job in self._waiting if job.steering == steering][: size if steering.seed is None else 1]
            for job in batch:
                self._waiting.remove(job)
            results: list[Reply] | Exception
            try:
                results = await asyncio.wrap_future(self._worker.submit(self._run, batch, steering))
            except Exception as error:  # Whatever went wrong, each waiting request must hear of it.
                results = error
            for index, job in enumerate(batch):
                if job.reply.done():
                    continue
                if isinstance(results, Exception):
                    job.reply.set_exception(results)
                else:
                    job.reply.set_result(results[index])

    def _run(self, batch: list[_Job], steering: Steering) -> list[Reply]:
        replies = self._listener.respond([job.turn for job in batch], [job.verdict for job in batch], steering)
        self._sweeper.count(len(batch))
        return replies
