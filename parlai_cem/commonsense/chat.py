"""`--comet chat`: an adapted RoBERTa reads a message in its conversation, and picks from a bank of phrases."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from parlai_cem.commonsense.source import PER_RELATION
from parlai_cem.data.files import digest
from parlai_cem.data.turns import Inferences
from parlai_cem.nn.adapters import add_adapters, trained_weights
from parlai_cem.nn.gguf_files import round_weights
from parlai_cem.nn.hardware import mixed_precision
from parlai_cem.nn.llama_cpp import LlamaCpp
from parlai_cem.nn.pretrained import load_encoder
from parlai_cem.storage import model_file
from parlai_cem.storage.hub import model_folder

KIND = "comet-chat"
_START, _PAD, _END = range(3)
_BETWEEN_MESSAGES = "\x1e"
_EARLIER_MESSAGES, _EARLIER_CHARACTERS = 3, 200
# A short message needs more of what came before it, and every token is time that someone waits.
_USUAL_TOKENS, _LEAST_EARLIER_TOKENS, _MOST_TOKENS = 36, 10, 112
_HEAD_WIDTH = 256
_SLOTS = 8


class Reader:
    """Conversations as the encoder's tokens: the last message, then the speaker's earlier ones, newest first."""

    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # A typed "</s>" stays text.

    @staticmethod
    def query(history: Sequence[str]) -> str:
        earlier = [text[:_EARLIER_CHARACTERS] for text in history[-3::-2][:_EARLIER_MESSAGES]]
        return _BETWEEN_MESSAGES.join(" ".join(text.split()) for text in (history[-1], *earlier))

    def ids(self, query: str) -> list[int]:
        texts = query.replace("\u2019", "'").split(_BETWEEN_MESSAGES)
        last, *earlier = (self._tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
        if len(last) > _MOST_TOKENS:
            last = last[: _MOST_TOKENS // 2] + last[-_MOST_TOKENS // 2 :]
        room = max(_LEAST_EARLIER_TOKENS, _USUAL_TOKENS - len(last))
        return [_START, *last, _END, *[token for ids in earlier for token in (*ids, _END)][:room]]


def build_head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, _HEAD_WIDTH), nn.GELU(), nn.Linear(_HEAD_WIDTH, outputs))


def build_encoder(name: str, folder: Path, rank: int) -> Any:
    """With the four-bit weights that a CPU runs, so that the adapters make up for their rounding."""
    encoder = load_encoder(name, folder)
    round_weights(encoder)
    add_adapters(encoder, rank)
    return encoder


def first_states(encoder: Any, sequences: Sequence[list[int]]) -> Tensor:
    ids = pad_sequence([torch.tensor(ids) for ids in sequences], True, _PAD).to(encoder.device)
    return encoder(input_ids=ids, attention_mask=ids != _PAD).last_hidden_state[:, 0]


class ChatSource:
    """Runs in llama.cpp on a CPU, and in PyTorch on a GPU."""

    batch_size = 64
    query = staticmethod(Reader.query)

    def __init__(self, path: Path, device: torch.device) -> None:
        self._path, self._device, self._header = path, device, model_file.read_header(path, KIND)
        self.fingerprint = digest(path)[:16]

    @torch.no_grad()
    def infer(self, texts: Sequence[str]) -> list[Inferences]:
        sequences = [self._reader.ids(text) for text in texts]
        with mixed_precision(self._device, self._device.type != "cpu"):
            is_on_cpu = self._device.type == "cpu"
            states = self._engine.embed(sequences) if is_on_cpu else first_states(self._encoder, sequences)
        banks = self._header["phrases"]
        scores = self._head(states.float().cpu()).split([len(bank) for bank in banks.values()], 1)
        best = [part.topk(min(PER_RELATION, part.size(1))).indices.tolist() for part in scores]
        return [
            {relation: [bank[n] for n in picks] for (relation, bank), picks in zip(banks.items(), row, strict=True)}
            for row in zip(*best, strict=True)
        ]

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self._header["base_model"], self._header["base_revision"])

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self._folder)

    @cached_property
    def _head(self) -> nn.Module:
        weights = {name: x.float() for name, x in model_file.read_tensors(self._path, "head.").items()}
        with torch.device("meta"):
            head = build_head(weights["0.weight"].size(1), len(weights["2.weight"]))
        head.load_state_dict(weights, assign=True)
        return head

    @cached_property
    def _engine(self) -> LlamaCpp:
        room = _SLOTS * 256
        settings = {"embedding": True, "n_parallel": _SLOTS, "n_ctx": room, "n_batch": 512, "n_ubatch": 512}
        return LlamaCpp(self._folder, True, self._path, "encoder.", kv_unified=True, **settings)

    @cached_property
    def _encoder(self) -> Any:
        with torch.random.fork_rng([]):  # A seeded training run is counting on the random numbers.
            encoder = build_encoder(self._header["base_model"], self._folder, self._header["lora_rank"])
        saved = model_file.read_tensors(self._path, "encoder.")
        for name, weight in trained_weights(encoder).items():
            weight.copy_(saved[name])
        return encoder.to(self._device).eval()
