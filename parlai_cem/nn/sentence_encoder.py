"""The frozen pretrained encoders behind the commonsense model, the guard and CEM's word vectors.

They are run here, on packed tokens, because importing transformers would add seconds to the start of every chat.
The benchmark's `encoder_start` measures that.
"""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from parlai_cem.nn.hardware import linear
from parlai_cem.nn.packing import Packing
from parlai_cem.nn.transformer import attend
from parlai_cem.storage.hub import model_folder

# Shipped weights were trained on these revisions' outputs.
SMALL = ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
LARGE = ("sentence-transformers/all-mpnet-base-v2", "e8c3b32edf5434bc2275fc9bab85f82640a19130")
WIDTH = 384  # SMALL's
MAX_PIECES = 256
_SLOTS_PER_PASS = 1024


class SentenceEncoder:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.device = device
        self._config = json.loads((folder / "config.json").read_text())
        self._weights = safetensors.torch.load_file(folder / "model.safetensors", str(device))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_PIECES)
        self.tokenizer.encode_special_tokens = True  # A typed "[SEP]" stays text.

    def piece_states(self, texts: Sequence[str], also_layer: int | None = None) -> list[Tensor]:
        """A [word pieces, width] tensor for each text. `also_layer` puts that layer's states before the last one's."""
        return self._states([self.tokenizer.encode(text).ids for text in texts], also_layer)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """A unit vector for each text."""
        return F.normalize(torch.stack([states.float().mean(0) for states in self.piece_states(texts)]))

    def word_states(self, utterances: Sequence[Sequence[str]]) -> list[Tensor]:
        """A [words, WIDTH] tensor for each utterance: the mean of each word's pieces, or zero if it has none."""
        encodings = [self.tokenizer.encode(list(words), is_pretokenized=True) for words in utterances]
        pooled = []
        for words, encoding, states in zip(
            utterances, encodings, self._states([e.ids for e in encodings]), strict=True
        ):
            owners = torch.tensor(encoding.word_ids[1:-1], dtype=torch.long, device=self.device)
            totals = states.new_zeros(len(words), WIDTH).index_add_(0, owners, states[1:-1])
            pooled.append(totals / owners.bincount(minlength=len(words)).clamp(min=1)[:, None])
        return pooled

    def _states(self, pieces: list[list[int]], also_layer: int | None = None) -> list[Tensor]:
        states: dict[int, Tensor] = {}
        waiting = sorted(range(len(pieces)), key=lambda index: -len(pieces[index]))
        done = 0
        while done < len(waiting):
            group = waiting[done : done + _SLOTS_PER_PASS // len(pieces[waiting[done]])]
            packing, ids = Packing.of([pieces[index] for index in group], self.device)
            hidden = self._forward(ids, packing, also_layer)[: packing.size]
            states.update(zip(group, hidden.split(packing.lengths.tolist()), strict=True))
            done += len(group)
        return [states[index] for index in range(len(pieces))]

    @torch.no_grad()
    def _forward(self, ids: Tensor, packing: Packing, also_layer: int | None) -> Tensor:
        weights = self._weights

        def dense(name: str, x: Tensor) -> Tensor:
            return linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

        def norm(name: str, x: Tensor) -> Tensor:
            scale, shift = weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"]
            return F.layer_norm(x, scale.shape, scale, shift, self._config["layer_norm_eps"])

        x, positions = (
            weights["embeddings.word_embeddings.weight"][ids],
            weights["embeddings.position_embeddings.weight"],
        )
        if self._config["model_type"] == "mpnet":
            x, bias = x + positions[packing.position + 2], self._distance_bias(packing.mask.size(1))
            *inputs, output, output_norm = "attn.q", "attn.k", "attn.v", "attn.o", "attention"
        else:
            x, bias = x + positions[packing.position] + weights["embeddings.token_type_embeddings.weight"][0], None
            *inputs, output, output_norm = "self.query", "self.key", "self.value", "output.dense", "attention.output"
        x, kept = norm("embeddings", x), []
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            kept += [x] * (number == also_layer)
            query, key, value = (packing.pad(dense(f"{layer}.attention.{name}", x)) for name in inputs)
            mixed = attend(query, key, value, self._config["num_attention_heads"], packing.mask, bias=bias)
            x = norm(f"{layer}.{output_norm}", x + dense(f"{layer}.attention.{output}", packing.pack(mixed)))
            inner = F.gelu(dense(f"{layer}.intermediate.dense", x))
            x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", inner))
        return torch.cat([*kept, x], -1) if kept else x

    def _distance_bias(self, length: int) -> Tensor:
        """MPNet's attention bias. Each direction has 16 buckets: exact up to 8 places, then logarithmic up to 128."""
        steps = torch.arange(length, device=self.device)
        ahead = steps - steps[:, None]
        far = (8 + 8 * torch.log(ahead.abs().clamp(min=8) / 8) / math.log(128 / 8)).long().clamp(max=15)
        buckets = torch.where(ahead.abs() < 8, ahead.abs(), far) + 16 * (ahead > 0)
        return self._weights["encoder.relative_attention_bias.weight"][buckets].permute(2, 0, 1)


@cache
def sentence_encoder(device: torch.device, model: tuple[str, str] = SMALL) -> SentenceEncoder:
    return SentenceEncoder(model_folder(*model), device)


def word_vectors(words: Sequence[str], width: int, device: torch.device) -> Tensor:
    """Starting embeddings of about unit length: the words' encodings on their main axes."""
    vectors = sentence_encoder(device).embed(words).cpu()
    with torch.autocast("cpu", enabled=False):
        vectors = vectors - vectors.mean(0)
        axes = torch.linalg.eigh(vectors.T @ vectors).eigenvectors.flip(1)
        return F.normalize(F.pad(vectors @ axes[:, :width], (0, max(0, width - WIDTH))))
