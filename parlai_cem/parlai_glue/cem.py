"""`-m cem`."""

import torch
from parlai.core.dict import DictionaryAgent
from parlai.core.opt import Opt

from parlai_cem.data.errors import InputError
from parlai_cem.data.text import tokenize
from parlai_cem.models.cem.model import UNKNOWN
from parlai_cem.models.cem.responder import CemResponder
from parlai_cem.models.trainable import Origin, Trainable, TrainingText
from parlai_cem.parlai_glue.agent import ListenerAgent
from parlai_cem.parlai_glue.task_text import read_task


class CemDictionary(DictionaryAgent):
    """For `parlai build_dict` and `--dict-file`."""

    def tokenize(self, text: str, building: bool = False) -> list[str]:
        return tokenize(text)


class CemAgent(ListenerAgent):
    KIND = "cem"
    RESPONDER = CemResponder

    @staticmethod
    def dictionary_class() -> type:
        return CemDictionary

    def training_text(self, origin: Origin) -> TrainingText:
        text = super().training_text(origin)
        for split in ("valid", "test"):
            if self.opt.get(f"dict_include_{split}"):
                text.texts.extend(read_task(self.opt, split).texts)
        # A .dict file that merely lies beside the model may be another run's, so only a named one is read.
        if origin.file or not (named_file := self.opt.get("override", {}).get("dict_file")):
            return text
        words = list(CemDictionary(Opt(self.opt, dict_file=named_file)).keys())
        if len(words) <= UNKNOWN + 1:
            raise InputError(f"--dict-file {named_file} is missing or empty. Make it with `parlai build_dict -m cem`.")
        return text._replace(words=words)

    def build_responder(self, origin: Origin) -> Trainable:
        responder = super().build_responder(origin)
        kind = self.opt["embedding_type"]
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
