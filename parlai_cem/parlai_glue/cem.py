"""`-m cem`."""

import argparse
from typing import Any

import torch
from parlai.core.dict import DictionaryAgent
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser

from parlai_cem.data.errors import InputError
from parlai_cem.data.text import tokenize
from parlai_cem.models.cem.model import UNKNOWN
from parlai_cem.models.cem.options import CemOptions
from parlai_cem.models.cem.responder import CemResponder
from parlai_cem.models.lm.cem import CemLmResponder
from parlai_cem.models.lm.options import CemLmOptions
from parlai_cem.models.loading import responder_in
from parlai_cem.models.options import flag
from parlai_cem.models.responder import Responder
from parlai_cem.models.trainable import Origin, Trainable, TrainingText
from parlai_cem.parlai_glue.agent import ListenerAgent
from parlai_cem.parlai_glue.run_files import origin_of
from parlai_cem.parlai_glue.task_text import read_task


class CemDictionary(DictionaryAgent):
    """For `parlai build_dict` and `--dict-file`."""

    def tokenize(self, text: str, building: bool = False) -> list[str]:
        return tokenize(text)


class CemAgent(ListenerAgent):
    KIND = "cem"
    RESPONDER = CemResponder

    @classmethod
    def responder_class(cls, opt: Opt) -> type[Trainable]:
        if cls.RESPONDER is not CemResponder:
            return cls.RESPONDER
        origin = origin_of(opt, cls.KIND, is_trainer=True)
        is_over_lm = responder_in(origin.header) is CemLmResponder if origin.file else opt.get("base_model")
        return CemLmResponder if is_over_lm else CemResponder

    @classmethod
    def add_responder_args(cls, parser: ParlaiParser, partial_opt: Opt, responder: type[Trainable]) -> None:
        class BaseModel(argparse._StoreAction):
            """ParlAI adds an agent's options before it reads them, and then parses again."""

            def __call__(self, *arguments: Any, **named: Any) -> None:
                super().__call__(*arguments, **named)
                cls.add_responder_args(parser, partial_opt, CemLmResponder)

        super().add_responder_args(parser, partial_opt, responder)
        if responder is CemResponder and "base_model" not in parser._defaults:
            parser.add_argument("--base-model", action=BaseModel, help="Build CEM over this pretrained causal model.")

    @staticmethod
    def dictionary_class() -> type:
        return CemDictionary

    def training_text(self, origin: Origin) -> TrainingText:
        text = super().training_text(origin)
        if not issubclass(self._responder_class, CemResponder):
            return text
        for split in ("valid", "test"):
            if self.opt.get(f"dict_include_{split}"):
                text = text._replace(held_out_texts=[*text.held_out_texts, *read_task(self.opt, split).texts])
        # A .dict file that merely lies beside the model may be another run's, so only a named one is read.
        if origin.file or not (named_file := self.opt.get("override", {}).get("dict_file")):
            return text
        words = list(CemDictionary(Opt(self.opt, dict_file=named_file)).keys())
        if len(words) <= UNKNOWN + 1:
            raise InputError(f"--dict-file {named_file} is missing or empty. Make it with `parlai build_dict -m cem`.")
        return text._replace(words=words)

    def build_responder(self, origin: Origin) -> Responder:
        others = {*CemOptions.names(), *CemLmOptions.names()} - set(self._responder_class.OPTIONS.names())
        if misplaced := others & set(self.opt.get("override", {})):
            over = "is" if issubclass(self._responder_class, CemLmResponder) else "is not"
            raise InputError(f"{flag(min(misplaced))} does not apply: this CEM {over} built over a --base-model.")
        responder = super().build_responder(origin)
        kind = self.opt.get("embedding_type", "random")
        if kind not in ("minilm", "random") and not origin.file and isinstance(responder, CemResponder):
            responder.start_words_from(self._parlai_vectors(kind, responder))
        return responder

    def _parlai_vectors(self, kind: str, responder: CemResponder) -> torch.Tensor:
        weight = responder.network.embedding.weight.data.clone()
        self.dict = CemDictionary(Opt(self.opt, dict_file=None))
        for word in responder.tokens():
            self.dict.add_token(word)
        try:
            self._copy_embeddings(weight, kind)
        except (ImportError, OSError) as error:
            raise InputError(
                f"ParlAI can't fetch --embedding-type {kind} ({error}). "
                "Download the vectors and pass the text file as --embedding-file."
            ) from error
        return weight
