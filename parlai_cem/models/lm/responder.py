"""Turns conversations into a pretrained language model's inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Turn
from parlai_cem.models.lm.model import Example, LmDecoding, LmModel, length_groups
from parlai_cem.models.lm.options import LmOptions
from parlai_cem.models.lm.prompts import EMOTION_CUE, Prompter, marks_roles, with_commonsense
from parlai_cem.models.trainable import Origin, Started, Trainable, recent_part
from parlai_cem.nn.adapters import trained_weights
from parlai_cem.nn.losses import Prediction
from parlai_cem.nn.pretrained import load_causal_model, load_tokenizer
from parlai_cem.storage.hub import model_folder
from parlai_cem.storage.model_file import Header

# Hidden states are large, so at the full rate one step would swing the head's logits.
_EMOTION_HEAD_RATE = 0.2
# Each group of prompts also decodes by itself, so splitting must save more padding than it does in scoring.
_DECODING_PASSES = 12


def base_folder(options: LmOptions, origin: Origin) -> Path:
    trained_on = origin.header.get("options", {}).get("base_model")
    if trained_on not in (None, options.base_model) and not Path(options.base_model).is_dir():
        raise InputError(f"{origin.file} was trained on {trained_on}. Only a folder with a copy can stand in.")
    return model_folder(options.base_model, origin.header.get("base_revision"))


class LmResponder(Trainable):
    OPTIONS = LmOptions
    options: LmOptions

    def __init__(self, options: LmOptions, origin: Origin) -> None:
        super().__init__(options, origin)
        if origin.training is None:
            self.network.merge_adapters()
            if options.half_weights and options.precision != "bfloat16":
                self.network.halve_weights()

    def build(self, origin: Origin) -> None:
        name, folder = self.options.base_model, base_folder(self.options, origin)
        # A hub model's folder is named after its commit. Adapters fit only the weights that they were trained on.
        self._revision = None if Path(name).is_dir() else folder.name
        base = load_causal_model(name, folder)
        self.positions = getattr(base.config, "max_position_embeddings", None) or 2**20
        limit = min(self.options.text_truncate, self.positions - self.options.max_reply_length - 1)
        tokenizer = load_tokenizer(name, folder)
        if not origin.file and not marks_roles(tokenizer):
            self.options = replace(self.options, system_prompt="")
        self.prompter = Prompter(tokenizer, self.options.system_prompt, limit)
        self.vocabulary_size, self.end = len(base.get_output_embeddings().weight), self.prompter.end
        self.banned = [token for token in self.prompter.special_ids if token != self.end]
        self.network = self.adapted(base)

    def adapted(self, base: Any) -> LmModel:
        first_tokens = [self.token_ids(f" {emotion}")[0] for emotion in self.emotions]
        return LmModel(base, self.options.lora_rank, first_tokens, self.prompter.last_word_offset())

    def token_ids(self, text: str) -> list[int]:
        return self.prompter.text_ids(text)

    def reply_text(self, tokens: list[int]) -> str:
        return self.prompter.tokenizer.decode(tokens, clean_up_tokenization_spaces=False).strip()

    def tokens(self) -> list[str]:
        return list(self.prompter.tokenizer.get_vocab())

    def rate_scale(self, name: str) -> float:
        return _EMOTION_HEAD_RATE if name == "emotion_head.weight" else 1.0

    def weights(self) -> dict[str, Tensor]:
        return trained_weights(self.network)

    def header(self) -> Header:
        return {**super().header(), "base_revision": self._revision}

    def predict(self, turns: Sequence[Turn]) -> Prediction:
        pairs = ((self.prompt(turn), [*self.target_ids(turn), self.end]) for turn in turns)
        return self.forward([Example(prompt, reply[: self.positions - len(prompt)]) for prompt, reply in pairs])

    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]:
        prompts = [self.prompt(turn) for turn in turns]
        for rows in length_groups([len(prompt) for prompt in prompts], self.network.pass_cost * _DECODING_PASSES):
            decoding = LmDecoding(self.network, [prompts[row] for row in rows])
            yield Started(rows, decoding, decoding.emotion_logits)

    def prompt(self, turn: Turn) -> list[int]:
        history = [recent_part(text, self.options) for text in turn.history]
        if turn.inferences:
            history[-1] = with_commonsense(history[-1], turn.inferences)
        if self.emotions:
            # On earlier messages too, so that a turn's prompt stays the start of the next one's.
            history[::-2] = [text + EMOTION_CUE for text in history[::-2]]
        return self.prompter.prompt_ids(history)
