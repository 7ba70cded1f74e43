"""Any Hugging Face causal language model, scored on replies only, with an optional emotion head."""

from collections.abc import Iterator, Sequence
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from parlai_cem.nn.adapters import HalfProjection, Projection, add_adapters, as_projection, merged, replace_layers
from parlai_cem.nn.losses import Prediction

# What one more pass through the model costs, in padded tokens that take as long.
_CPU_PASS_COST, _GPU_PASS_COST = 96, 1536


class Example(NamedTuple):
    prompt: list[int]
    reply: list[int]  # with its end token

    @property
    def tokens(self) -> list[int]:
        return self.prompt + self.reply


class LmModel(nn.Module):
    def __init__(self, language_model: Any, lora_rank: int, emotion_tokens: Sequence[int], cue_offset: int) -> None:
        """The emotion head reads the state `cue_offset` places from a prompt's end, where an emotion word is due."""
        super().__init__()
        self.cue_offset = cue_offset
        self.lm = language_model
        self.cache_name = "cache" if "cache" in signature(self.lm.forward).parameters else "past_key_values"
        self._attention = getattr(self.lm.config, "_attn_implementation", None)
        replace_layers(self.lm, as_projection)
        head = self.lm.get_output_embeddings()
        if lora_rank:
            add_adapters(self.lm, lora_rank)
        self.emotion_head = nn.Linear(head.weight.size(1), len(emotion_tokens)) if emotion_tokens else None
        if self.emotion_head is not None:
            # It starts as the language model's own guess at that word, and so needs far fewer examples.
            words = head.weight.data[list(emotion_tokens)]
            self.emotion_head.weight.data = words - words.mean(0)

    @property
    def device(self) -> torch.device:
        return self.lm.get_input_embeddings().weight.device

    @property
    def pass_cost(self) -> int:
        return _CPU_PASS_COST if self.device.type == "cpu" else _GPU_PASS_COST

    def forward(self, examples: Sequence[Example]) -> Prediction:
        """A turn whose tokens begin a later turn's is scored in that turn's pass."""
        rows = _shared_rows(examples)
        logits, order, cue_states = [], [], []
        for group in length_groups([len(examples[row[0]].tokens) for row in rows], self.pass_cost):
            # Padding on the right needs no mask: a causal model never looks that way.
            ids = self._padded([examples[rows[row][0]].tokens[:-1] for row in group], "right")
            members = [(place, index) for place, row in enumerate(group) for index in rows[row]]
            wanted = [
                place * ids.size(1) + position
                for place, index in members
                for position in range(len(examples[index].prompt) - 1, len(examples[index].tokens) - 1)
            ]
            output, hidden = self.run(torch.tensor(wanted, device=self.device), input_ids=ids, use_cache=False)
            logits.append(output.logits[0])
            order += [index for _, index in members]
            if self.emotion_head is not None:
                cue_states += [hidden[place, len(examples[index].prompt) - self.cue_offset] for place, index in members]
        targets = torch.tensor([token for index in order for token in examples[index].reply], device=self.device)
        turn = torch.tensor([index for index in order for _ in examples[index].reply], device=self.device)
        in_order = [state for _, state in sorted(zip(order, cue_states, strict=False), key=lambda pair: pair[0])]
        return Prediction(
            torch.cat(logits) if len(logits) > 1 else logits[0], targets, turn, self.emotion_logits(in_order)
        )

    def emotion_rows(self) -> list[Tensor]:
        return [] if self.emotion_head is None else list(self.emotion_head.parameters())

    def emotion_logits(self, cue_states: list[Tensor]) -> Tensor | None:
        return None if self.emotion_head is None else self.emotion_head(torch.stack(cue_states))

    def run(self, wanted: Tensor, **inputs: Any) -> tuple[Any, Tensor]:
        """The model's output, with logits for the `wanted` flat positions only, and all its last hidden states.

        A hook does the choosing, so that any scaling or capping of logits by the model still applies.
        """
        seen = []

        def choose(_: nn.Module, arguments: tuple[Tensor, ...]) -> Tensor:
            seen.append(arguments[0])
            return arguments[0].flatten(0, 1).index_select(0, wanted)[None]

        # In bfloat16, the CPU's fused attention takes four times as long as plain matrix products.
        is_slow = torch.is_autocast_enabled("cpu") and inputs["input_ids"].size(1) > 1
        self.lm.config._attn_implementation = "eager" if is_slow else self._attention
        with self.lm.get_output_embeddings().register_forward_pre_hook(choose):
            return self.lm(**inputs), seen[0]

    def merge_adapters(self) -> None:
        replace_layers(self.lm, merged)

    def halve_weights(self) -> None:
        if HalfProjection.AVAILABLE and self.device.type == "cpu":
            replace_layers(self.lm, lambda old: HalfProjection(old) if isinstance(old, Projection) else None)

    def _padded(self, sequences: Sequence[Sequence[int]], side: str) -> Tensor:
        return pad_sequence([torch.tensor(s) for s in sequences], batch_first=True, padding_side=side).to(self.device)


class LmDecoding:
    """Writes replies a token at a time, with the model's cache."""

    def __init__(self, model: LmModel, prompts: Sequence[list[int]]) -> None:
        self.model, self.past = model, None
        # Masks go by length: GPT-2 has no padding id apart from its end id.
        self.mask = model._padded([[1] * len(prompt) for prompt in prompts], "left")
        hidden = self._step(model._padded(prompts, "left"))
        self.emotion_logits = model.emotion_logits(list(hidden[:, -model.cue_offset]))

    def advance(self, rows: Tensor, tokens: Tensor) -> None:
        rows = rows.flatten()
        if not torch.equal(rows, torch.arange(len(self.mask), device=rows.device)):
            self.past = _select_rows(self.past, rows)
        self.mask = nn.functional.pad(self.mask[rows], (0, 1), value=1)
        self._step(tokens.view(-1, 1))

    def _step(self, ids: Tensor) -> Tensor:
        rows, length = ids.shape
        output, hidden = self.model.run(
            torch.arange(1, rows + 1, device=ids.device) * length - 1,
            input_ids=ids,
            attention_mask=self.mask,
            position_ids=(self.mask.cumsum(1) - 1).clamp(min=0)[:, -length:],
            use_cache=True,
            **{self.model.cache_name: self.past},
        )
        self.past, self.logits = output[self.model.cache_name], output.logits[0]
        return hidden


def length_groups(lengths: Sequence[int], pass_cost: int) -> Iterator[list[int]]:
    """Indices in groups of similar length. A group ends where padding the rest would cost more than a new pass."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    group: list[int] = []
    waste = 0
    for index in order:
        waste += lengths[group[0]] - lengths[index] if group else 0
        if waste > pass_cost:
            yield group
            group, waste = [], 0
        group.append(index)
    yield group


def _shared_rows(examples: Sequence[Example]) -> list[list[int]]:
    """Lists of examples in which the first one's tokens begin with each of the others'."""
    rows: list[list[int]] = []
    # In this order, a sequence comes straight after those that extend it.
    for index in sorted(range(len(examples)), key=lambda index: examples[index].tokens, reverse=True):
        tokens = examples[index].tokens
        if rows and examples[rows[-1][0]].tokens[: len(tokens)] == tokens:
            rows[-1].append(index)
        else:
            rows.append([index])
    return rows


def _select_rows(past: Any, rows: Tensor) -> Any:
    if isinstance(past, tuple):  # the pinned stack's cache
        return tuple(tuple(x.index_select(0, rows) for x in layer) for layer in past)
    past.reorder_cache(rows)
    return past
