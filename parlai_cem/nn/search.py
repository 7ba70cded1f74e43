"""Greedy, sampled and beam decoding for a whole batch at once. Finished rows leave the batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from parlai_cem.data.text import ngrams
from parlai_cem.nn.hardware import top_k

METHODS = ("greedy", "beam", "topk", "nucleus")
_NEVER = float("-inf")
_NUCLEUS_SHORTLIST = 256

Phrases = Sequence[Sequence[int]]


class Decoding(Protocol):
    """A model part-way through writing a batch."""

    logits: Tensor  # [rows, vocabulary], for the next token

    def advance(self, rows: Tensor, tokens: Tensor) -> None:
        """Keep `rows`, shaped [unfinished inputs, rows for each], and add `tokens` to them."""


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float


@dataclass(frozen=True)
class Search:
    end: int
    max_length: int
    method: str = "greedy"
    min_length: int = 1
    beam_size: int = 1
    length_penalty: float = 0.65
    temperature: float = 1.0
    top_k: int = 10
    top_p: float = 0.9
    block_ngram: int = -1
    banned: Sequence[int] = ()

    def run(self, decoding: Decoding, blocked: Sequence[Phrases]) -> list[list[int]]:
        """One output for each input, holding none of that input's `blocked` phrases."""
        if self.method == "beam" and self.beam_size > 1:
            return [found[0].tokens for found in self.beams(decoding, blocked, keep=1)]
        outputs: list[list[int]] = [[] for _ in blocked]
        active = list(range(len(blocked)))
        for length in range(self.max_length):
            logits = decoding.logits.float()
            self._forbid(logits, length, [outputs[i] for i in active], [blocked[i] for i in active])
            tokens = self._choose(logits)
            rows = (tokens != self.end).nonzero()
            active = [active[row] for row in rows[:, 0].tolist()]
            for index, token in zip(active, tokens[rows[:, 0]].tolist(), strict=True):
                outputs[index].append(token)
            if not active or length + 1 == self.max_length:
                break
            decoding.advance(rows, tokens[rows])
        return outputs

    def beams(self, decoding: Decoding, blocked: Sequence[Phrases], keep: int) -> list[list[Hypothesis]]:
        """The `keep` best outputs for each input, best first, under ParlAI's length penalty."""
        device = decoding.logits.device
        active = torch.arange(len(blocked), device=device)
        scores = torch.zeros(len(active), 1, device=device)
        written = active.new_zeros(len(active), 0)
        best_scores = scores.new_full((len(active), keep), _NEVER)
        best = active.new_full((len(active), keep, self.max_length), self.end)
        has_phrases = self.block_ngram > 0 or any(blocked)
        for length in range(self.max_length + 1):
            inputs, width = scores.shape
            log_probs = (
                (decoding.logits if self.temperature == 1 else decoding.logits / self.temperature)
                .float()
                .log_softmax(-1)
            )
            row_inputs = active.repeat_interleave(width).tolist() if has_phrases else []
            self._forbid(log_probs, length, written.tolist() if has_phrases else [], [blocked[i] for i in row_inputs])
            ended = scores + log_probs[:, self.end].view(inputs, width)
            log_probs[:, self.end] = _NEVER
            totals = log_probs.add_(scores.view(-1, 1)).view(inputs, -1)
            scores, choices = top_k(totals, min(self.beam_size, totals.size(1)))
            if length < self.max_length:
                ended[ended < scores[:, -1:]] = _NEVER

            candidates = torch.nn.functional.pad(written, (0, self.max_length - length), value=self.end)
            candidates = torch.cat([best[active], candidates.view(inputs, width, -1)], 1)
            best_scores[active], order = torch.cat([best_scores[active], ended / self._penalty(length)], 1).topk(keep)
            best[active] = candidates.take_along_dim(order[..., None], 1)

            going = (scores[:, 0] / self._penalty(length + 1) > best_scores[active, -1]).nonzero()[:, 0]
            if not len(going) or length == self.max_length:
                break
            active, scores, choices = active[going], scores[going], choices[going]
            rows, tokens = going[:, None] * width + choices // log_probs.size(1), choices % log_probs.size(1)
            written = torch.cat([written[rows.flatten()], tokens.view(-1, 1)], 1)
            decoding.advance(rows, tokens)
        return [
            [Hypothesis([t for t in tokens if t != self.end], score) for tokens, score in zip(*found, strict=True)]
            for found in zip(best.tolist(), best_scores.tolist(), strict=True)
        ]

    def _penalty(self, length: int) -> float:
        return ((length + 3) / 6) ** self.length_penalty

    def _forbid(self, logits: Tensor, length: int, written: list[list[int]], blocked: Sequence[Phrases]) -> None:
        logits[:, [*self.banned, *([self.end] if length < self.min_length else [])]] = _NEVER
        for row, (tokens, phrases) in enumerate(zip(written, blocked, strict=True)):
            phrases = [*phrases, *map(list, ngrams(tokens, self.block_ngram))]
            last_tokens = [p[-1] for p in phrases if len(p) <= length + 1 and tokens[length + 1 - len(p) :] == p[:-1]]
            if last_tokens:
                logits[row, last_tokens] = _NEVER

    def _choose(self, logits: Tensor) -> Tensor:
        if self.method not in ("topk", "nucleus"):
            return top_k(logits, 1)[1][:, 0]
        probs = (logits / self.temperature).softmax(-1)
        if self.method == "topk":
            top, tokens = top_k(probs, min(self.top_k, probs.size(1)))
            return tokens.gather(1, top.multinomial(1))[:, 0]
        return self._nucleus(probs, _NUCLEUS_SHORTLIST)

    def _nucleus(self, probs: Tensor, shortlist: int) -> Tensor:
        """Sorting the whole vocabulary is slow, so only rows whose nucleus needs it get a longer list."""
        top, tokens = probs.topk(min(shortlist, probs.size(1)))
        mass = top.cumsum(-1)
        chosen = tokens.gather(1, (top * (mass - top < self.top_p)).multinomial(1))[:, 0]
        wide = mass[:, -1] < self.top_p
        if shortlist < probs.size(1) and wide.any():
            chosen[wide] = self._nucleus(probs[wide], shortlist * 8)
        return chosen
