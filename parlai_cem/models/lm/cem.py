"""CEM over a pretrained language model. docs/cem.md says how each of the paper's stages carries over."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any

import torch

from parlai_cem.data.turns import Turn
from parlai_cem.models.lm.model import LmModel
from parlai_cem.models.lm.options import CemLmOptions
from parlai_cem.models.lm.prompts import Prompter, with_notes
from parlai_cem.models.lm.responder import LmResponder
from parlai_cem.models.trainable import recent_part
from parlai_cem.nn.gguf_files import round_weights
from parlai_cem.nn.losses import Prediction


class CemLmResponder(LmResponder):
    OPTIONS = CemLmOptions
    READS_EARLIER_INFERENCES = SPEAKS_IN_A_CRISIS = FOLLOWS_PERSONA = True
    options: CemLmOptions

    def adapted(self, base: Any) -> LmModel:
        if self.options.compact_prompts:
            self.prompter.make_compact()
        if self.options.four_bit_base:
            round_weights(base)
        network = LmModel(base, self.options.lora_rank, emotion_tokens(self.prompter, self.emotions), cue_offset=1)
        if network.emotion_head is not None:
            # The emotion is then the model's own choice among those tokens, which any engine can report.
            network.emotion_head.requires_grad_(False).bias.zero_()
        return network

    def predict(self, turns: Sequence[Turn]) -> Prediction:
        if self.network.training:
            # A conversation loses all its inferences or none, so that its turns still share one pass.
            salt, share = torch.rand(()).item(), self.options.inference_dropout
            dropped = [Random(f"{salt} {turn.history[0]}").random() < share for turn in turns]
            bare = [replace(turn, inferences=None, earlier_inferences=[]) for turn in turns]
            turns = [bare[n] if dropped[n] else turn for n, turn in enumerate(turns)]
        return super().predict(turns)

    def prompt(self, turn: Turn) -> list[int]:
        return noted_prompt(turn, self.prompter, self.options)


def noted_prompt(turn: Turn, prompter: Prompter, options: CemLmOptions) -> list[int]:
    history = [recent_part(text, options) for text in with_notes(turn, options.cognitive)]
    return prompter.prompt_ids(history, turn.persona)


def emotion_tokens(prompter: Prompter, emotions: Sequence[str]) -> list[int]:
    """A token of its own for each label: the first piece of its word, or else the next free token."""
    tokens: list[int] = []
    for emotion in emotions:
        token = prompter.text_ids(f" {emotion}")[0]
        while token in tokens or token in prompter.special_ids:
            token = (token + 1) % len(prompter.tokenizer)
        tokens.append(token)
    return tokens
