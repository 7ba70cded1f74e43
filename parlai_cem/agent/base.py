"""The agent that CEM and Coral both are: it scores turns, trains on them, and writes replies."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from typing import Any, NamedTuple

import torch
from parlai.core.message import Message
from parlai.core.torch_agent import Batch, Output
from torch import Tensor

from parlai_cem.agent import decoding, inferences, scoring
from parlai_cem.agent.history import Dialogue
from parlai_cem.agent.lifecycle import ManagedAgent
from parlai_cem.agent.task_text import emotion_label
from parlai_cem.guard.guard import unreadable
from parlai_cem.guard.tact import tactless_words
from parlai_cem.hardware import mixed_precision
from parlai_cem.losses import NO_EMOTION, Losses
from parlai_cem.metrics import perplexities
from parlai_cem.nn.search import Decoding, Search
from parlai_cem.turns import Prediction, Reply, Turn

_MAX_CHARACTERS_PER_TOKEN = 20


class Started(NamedTuple):
    """Some of a batch's turns, which a model has read and is ready to answer."""

    rows: Sequence[int]
    decoding: Decoding
    emotion_logits: Tensor | None


class ListenerAgent(ManagedAgent):
    BANNED_TOKENS: Sequence[int]

    @abstractmethod
    def reply_text(self, tokens: list[int]) -> str: ...

    @abstractmethod
    def predict(self, turns: Sequence[Turn]) -> Prediction: ...

    @abstractmethod
    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]: ...

    def unknown_words(self, reply: str) -> int:
        return 0

    # Messages to turns

    def vectorize(self, obs: Message, history: Dialogue, **_: Any) -> Message:
        if obs.get("text") is None:
            return obs
        labels = obs.get("labels", obs.get("eval_labels"))
        reply = (self.random.choice(labels) if "labels" in obs else labels[0]) if labels else None
        is_ours = self.commonsense and obs.get("commonsense_source") == self.commonsense.fingerprint
        attached = obs.get("commonsense") if is_ours else None
        return Message(obs, turn=Turn(list(history.history_strings), reply, emotion_label(obs), attached))

    def observe(self, observation: Message) -> Message:
        self.observation = super().observe(Message({"episode_done": False, **observation}))
        return self.observation

    def self_observe(self, self_message: Message) -> None:
        super().self_observe(Message({"text": "", **self_message}))

    def batchify(self, obs_batch: Sequence[Message], sort: bool = False) -> Batch:
        is_training = any("labels" in obs for obs in obs_batch)
        rows = [
            row
            for row, obs in enumerate(obs_batch)
            if "turn" in obs and (obs["turn"].reply is not None or not is_training)
        ]
        return Batch(
            batchsize=len(rows),
            valid_indices=torch.tensor(rows, dtype=torch.long),
            is_training=is_training,
            turns=[obs_batch[row]["turn"] for row in rows],
            candidates=[obs_batch[row].get("label_candidates") for row in rows],
            ends=[bool(obs_batch[row]["episode_done"]) for row in rows],
        )

    def recent_part(self, text: str) -> str:
        """Drops what truncation would, before a tokenizer spends time on it."""
        return text[-self.text_truncate * _MAX_CHARACTERS_PER_TOKEN :]

    def prepared(self, turns: Sequence[Turn]) -> list[Turn]:
        """`turns` with their histories cut to size, and with any missing inferences."""
        recent = slice(-self.histsz if self.histsz > 0 else None, None)
        turns = [replace(turn, history=turn.history[recent]) for turn in turns]
        if self.commonsense:
            inferences.add_missing(turns, self.commonsense, self.opt["datapath"])
        return turns

    def precision(self) -> AbstractContextManager[None]:
        choice = self.opt["precision"]
        return mixed_precision(self.device, choice == "bfloat16" or (choice == "auto" and self.is_training))

    # Losses

    def train_step(self, batch: Batch) -> None:
        self.episodes_seen += sum(batch.ends)
        if batch.turns:
            super().train_step(batch)

    def compute_loss(self, batch: Batch, return_output: bool = False) -> Any:
        turns = self.prepared(batch.turns)
        with self.precision():
            prediction = self.predict(turns)
        loss = self.score(batch, turns, prediction)
        return (loss, prediction) if return_output else loss

    def score(self, batch: Batch, turns: Sequence[Turn], prediction: Prediction) -> Tensor:
        """The training loss of `prediction`. Its parts are recorded as metrics."""
        losses = self._losses(turns, prediction)
        metrics = scoring.turn_metrics(turns, losses, self.emotions, prediction.emotion_logits, self._perplexities)
        for name, values in scoring.by_row(metrics, batch.batchsize).items():
            self.record_local_metric(name, values)
        return losses.total

    def _perplexities(self, loss: float, reply: str) -> scoring.Metrics:
        return {} if self.is_training else perplexities(loss, reply, self.unknown_words(reply), self.vocabulary_size())

    def _losses(self, turns: Sequence[Turn], prediction: Prediction) -> Losses:
        labels = [self.emotions.index(t.emotion) if t.emotion in self.emotions else NO_EMOTION for t in turns]
        return self.criterion.train(self.is_training)(prediction, torch.tensor(labels, device=self.device))

    # Replies

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.turns:
            return None
        self.model.eval()
        self.sweeper.count(len(batch.turns))
        if any(turn.reply is None for turn in batch.turns) and not self.opt.get("hide_labels"):
            # In a chat, each earlier message was screened when it came.
            return _as_output(
                self.reply_live(batch.turns, self.search(), screen_history=not self.opt["interactive_mode"])
            )
        turns = self.prepared(batch.turns)
        if not self.opt.get("hide_labels"):
            with self.precision():
                self.score(batch, turns, self.predict(turns))
        output = Output() if self.skip_generation else _as_output(self.generate(turns, self.search()))
        if self.rank_candidates:
            output.text_candidates = [self._ranked(turn, c) for turn, c in zip(turns, batch.candidates, strict=True)]
        return output

    def reply_live(self, turns: Sequence[Turn], search: Search, screen_history: bool = True) -> list[Reply]:
        """Replies to people: the model speaks only where the guard has nothing to say, and is then checked."""
        histories = [turn.history for turn in turns]
        screened = self.guard.screen(histories, screen_history) if self.guard else [None] * len(turns)
        fixed = [reply or unreadable(history[-1]) for reply, history in zip(screened, histories, strict=True)]
        open_turns = [turn for turn, reply in zip(turns, fixed, strict=True) if reply is None]
        generated = self.generate(self.prepared(open_turns), search, bool(self.guard)) if open_turns else []
        checked = iter(self.guard.vet(generated) if self.guard else generated)
        return [reply or next(checked) for reply in fixed]

    def _ranked(self, turn: Turn, candidates: Sequence[str] | None) -> list[str]:
        """By mean loss, as ParlAI's generators rank."""
        if not candidates:
            return []
        turns = [replace(turn, reply=candidate) for candidate in candidates]
        losses = self._losses(turns, self.predict(turns))
        return [turns[index].reply or "" for index in (losses.likelihood / losses.tokens).argsort().tolist()]

    @torch.no_grad()
    def generate(self, turns: Sequence[Turn], search: Search, tactful: bool = False) -> list[Reply]:
        """The model's own replies to prepared turns."""
        replies = {}
        with self.precision():
            for rows, started, logits in self.start_replies(turns):
                ranked = [{}] * len(rows) if logits is None else self._ranked_emotions(logits)
                likeliest = [next(iter(probs), None) for probs in ranked]
                blocked = [
                    self._blocked(turns[row], tactless_words(e) if tactful else [])
                    for row, e in zip(rows, likeliest, strict=True)
                ]
                for row, tokens, emotion, probs in zip(
                    rows, search.run(started, blocked), likeliest, ranked, strict=True
                ):
                    replies[row] = Reply(self.reply_text(tokens), emotion, probs or None, turns[row].inferences)
        return [replies[row] for row in range(len(turns))]

    def search(self) -> Search:
        return decoding.search_for(self.opt, self.end_token(), self.BANNED_TOKENS)

    def _ranked_emotions(self, logits: Tensor) -> list[dict[str, float]]:
        rows = (zip(self.emotions, row, strict=True) for row in logits.float().softmax(-1).tolist())
        return [dict(sorted(row, key=lambda item: -item[1])) for row in rows]

    def _blocked(self, turn: Turn, words: list[str]) -> list[list[int]]:
        history = [self.recent_part(text) for text in turn.history]
        # Blocking the last piece of a longer word would leave a stump.
        whole = [ids for ids in decoding.spellings(words, self.token_ids) if len(ids) == 1]
        return [*self.beam_block_list, *whole, *decoding.repeats(self.opt, history, self.token_ids, self.end_token())]


def _as_output(replies: Sequence[Reply]) -> Output:
    return Output(**{field.name: [getattr(reply, field.name) for reply in replies] for field in fields(Reply)})
