"""CEM over a language model, quantised and run by llama.cpp: batched, and with a cache between turns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import Any

from parlai_cem.commonsense.loading import load_source
from parlai_cem.data.files import key_for
from parlai_cem.data.turns import Reply, Turn, ranked
from parlai_cem.models.decoding import Blocker, search_for
from parlai_cem.models.lm.cem import emotion_tokens, noted_prompt
from parlai_cem.models.lm.options import CemLmOptions
from parlai_cem.models.lm.prompts import Prompter
from parlai_cem.models.lm.responder import base_folder
from parlai_cem.models.responder import Responder, Steering
from parlai_cem.models.trainable import Origin
from parlai_cem.nn.gguf_files import is_convertible
from parlai_cem.nn.llama_cpp import LlamaCpp
from parlai_cem.nn.pretrained import load_tokenizer

_SLOTS = 8
_CACHED_TOKENS = 3072  # for all slots together; 0.6 GB for SmolLM2-1.7B
_LEAST_SHIFTED_TOKENS = 64  # Once old turns drop out of a prompt, the cache of the rest moves up.
_SURE = 100.0  # a logit bias that leaves other tokens no chance
_NO_REPEATS = {
    "dry_multiplier": 1.0,
    "dry_allowed_length": 5,
    "dry_penalty_last_n": 256,
    "dry_sequence_breakers": ["["],
}


def obstacle(options: CemLmOptions, origin: Origin) -> str | None:
    """Why llama.cpp can't stand in for PyTorch, if it can't."""
    if origin.training or not origin.file or not options.lora_rank:
        return "it runs only trained adapters"
    is_blocking = max(options.beam_block_ngram, options.beam_context_block_ngram) > 0
    if options.beam_size > 1 or options.beam_min_length > 1 or options.beam_block_list_filename or is_blocking:
        return "it has none of the --beam options"
    if not is_convertible(base_folder(options, origin)):
        return "the base model is not a plain Llama with a byte-level tokenizer"
    return None


class EngineResponder(Responder):
    READS_EARLIER_INFERENCES = SPEAKS_IN_A_CRISIS = FOLLOWS_PERSONA = True
    BATCH_SIZE = _SLOTS
    options: CemLmOptions

    def __init__(self, options: CemLmOptions, origin: Origin) -> None:
        super().__init__(options)
        folder = base_folder(options, origin)
        self._room = max(_CACHED_TOKENS, options.text_truncate + options.max_reply_length + 1)
        self._engine = LlamaCpp(
            folder,
            options.four_bit_base,
            Path(str(origin.file)),
            "model.lm.",
            n_parallel=_SLOTS,
            n_ctx=self._room,
            kv_unified=True,
            cache_idle_slots=False,
            n_cache_reuse=_LEAST_SHIFTED_TOKENS,
        )
        self.commonsense = load_source(options.comet, self.device, options.relations) if options.relations else None
        self.prompter = Prompter(
            load_tokenizer(options.base_model, folder), options.system_prompt, options.text_truncate
        )
        if options.compact_prompts:
            self.prompter.make_compact()
        self.emotions = origin.header["emotions"]
        self._emotion_tokens = emotion_tokens(self.prompter, self.emotions)
        self._blocker = Blocker(options, self.prompter.text_ids, self.prompter.end)
        self._last_read = dict.fromkeys(range(_SLOTS), "")  # a digest for each slot, the longest idle first
        self._random, self._pool = Random(options.seed), ThreadPoolExecutor(_SLOTS)

    def count_tokens(self, text: str) -> int:
        return len(self.prompter.text_ids(text))

    def generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        search, replies = search_for(self.options, steering), []
        sampling = {
            "temperature": search.temperature if search.method in ("topk", "nucleus") else 0,
            "top_k": search.top_k if search.method == "topk" else 0,
            "top_p": search.top_p if search.method == "nucleus" else 1,
            "n_predict": search.max_length,
            "samplers": ["dry", "temperature", "top_k", "top_p"],
            **(_NO_REPEATS if self.options.avoid_repeats else {}),
        }
        for group in self._groups(turns):
            slots = self._slots_for([turn for turn, _ in group])
            requests = [{"prompt": prompt, "id_slot": slot} for (_, prompt), slot in zip(group, slots, strict=True)]
            emotions = list(self._pool.map(self._emotion_probs, requests))
            for request, probs in zip(requests, emotions, strict=True):
                request |= sampling | self._limits(next(iter(probs), None), steering)
            answers = self._pool.map(self._engine.complete, requests)
            for (turn, _), probs, answer in zip(group, emotions, answers, strict=True):
                text, was_cut = answer["content"].strip(), answer["stop_type"] == "limit"
                replies.append(Reply(text, next(iter(probs), None), probs or None, turn.inferences, was_cut=was_cut))
        return replies

    def _groups(self, turns: Sequence[Turn]) -> Iterator[list[tuple[Turn, list[int]]]]:
        """As many at a time as the slots and the cache hold."""
        group: list[tuple[Turn, list[int]]] = []
        for turn in turns:
            group.append((turn, noted_prompt(turn, self.prompter, self.options)))
            needed = sum(len(prompt) + self.options.max_reply_length + 1 for _, prompt in group)
            if len(group) > _SLOTS or needed > self._room:
                yield group[:-1]
                group = group[-1:]
        yield group

    def _slots_for(self, turns: Sequence[Turn]) -> list[int]:
        """A conversation goes back to the slot that read its last turn."""
        owners = {read: slot for slot, read in self._last_read.items()}
        own = [owners.pop(key_for(turn.history[-4:-2]), None) for turn in turns]
        idle = iter([slot for slot in self._last_read if slot not in own])
        slots = [next(idle) if slot is None else slot for slot in own]
        for slot, turn in zip(slots, turns, strict=True):
            del self._last_read[slot]
            self._last_read[slot] = key_for(turn.history[-2:])
        return slots

    def _emotion_probs(self, request: dict[str, Any]) -> dict[str, float]:
        if not (tokens := self._emotion_tokens):
            return {}
        choice = {"logit_bias": [[token, _SURE] for token in tokens], "samplers": ["top_k"], "top_k": len(tokens)}
        answer = self._engine.complete(
            {**request, **choice, "n_predict": 1, "n_probs": len(tokens), "post_sampling_probs": True}
        )
        shares = {entry["id"]: entry["prob"] for entry in answer["completion_probabilities"][0]["top_probs"]}
        return ranked(self.emotions, [shares.get(token, 0.0) for token in tokens])

    def _limits(self, emotion: str | None, steering: Steering) -> dict[str, Any]:
        banned = {*self.prompter.special_ids, *self._blocker.tokens(steering.avoid(emotion))} - {self.prompter.end}
        return {
            "logit_bias": [[token, False] for token in banned],
            "stop": [self.prompter.tokenizer.convert_ids_to_tokens(self.prompter.end)],
            "seed": self._random.getrandbits(31) if steering.seed is None else steering.seed % 2**31,
        }
