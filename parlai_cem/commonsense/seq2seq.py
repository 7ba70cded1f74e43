"""`--comet bart` and other sequence-to-sequence models, queried as the paper queries COMET."""

import hashlib
import re
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from parlai_cem.commonsense.source import PER_RELATION
from parlai_cem.data.errors import InputError
from parlai_cem.data.files import digest, read_text
from parlai_cem.data.turns import RELATIONS, Inferences
from parlai_cem.nn.pretrained import load_seq2seq_model, load_tokenizer
from parlai_cem.storage.hub import converted_models, model_folder

# COMET-BART's config hides these under `task_specific_params`, where nothing reads them.
GENERATION = {
    "num_beams": PER_RELATION,
    "num_return_sequences": PER_RELATION,
    "min_new_tokens": 1,
    "max_length": 24,
    "no_repeat_ngram_size": 3,
    "length_penalty": 2.0,
    "early_stopping": True,
}
_MAX_TEXT_TOKENS = 256
_QUERIES_PER_PASS = 80


class Seq2SeqSource:
    """Runs in int8 through CTranslate2 on a CPU, and in half precision on a GPU."""

    batch_size = 16

    def __init__(
        self, name: str, device: torch.device, cpu_precision: str = "int8", relations: Sequence[str] = RELATIONS
    ) -> None:
        self.relations = relations
        self.name, self.device, self.cpu_precision = name, device, cpu_precision
        self.folder = model_folder(name)
        # A hub model's folder is named after its commit.
        files = sorted(path for path in self.folder.iterdir() if path.is_file())
        self._version = _short_digest([digest(path) for path in files] if Path(name).is_dir() else self.folder.name)
        # Before transformers recorded its version, it dropped the spaces around added tokens. COMET-BART learnt so.
        self._is_unspaced = (self.folder / "added_tokens.json").exists() and (
            "transformers_version" not in read_text(self.folder / "config.json")
        )
        others = sorted(set(relations) ^ set(RELATIONS))
        self.fingerprint = _short_digest([self._version, GENERATION, *["unspaced"] * self._is_unspaced, *others])

    def infer(self, texts: Sequence[str]) -> list[Inferences]:
        queries = [self.query_ids(text, r) for text in map(self._as_plain_text, texts) for r in self.relations]
        outputs = self._generate_on_cpu(queries) if self.device.type != "cuda" else self._generate_on_gpu(queries)
        tails = iter(self.tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False))
        return [{r: [next(tails).strip() for _ in range(PER_RELATION)] for r in self.relations} for _ in texts]

    def query_ids(self, text: str, relation: str) -> list[int]:
        return self.tokenizer.encode(("" if self._is_unspaced else " ").join([text.strip(), relation, "[GEN]"]))

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.name, self.folder)

    def _as_plain_text(self, text: str) -> str:
        """Cut to length, with a space in each control token that was typed."""
        controls = "|".join(map(re.escape, [*self.tokenizer.all_special_tokens, *self.relations, "[GEN]"]))
        ids = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        text = self.tokenizer.decode(ids[:_MAX_TEXT_TOKENS]) if len(ids) > _MAX_TEXT_TOKENS else text
        return re.sub(f"(?={controls})(.)", r"\1 ", text)

    def _generate_on_cpu(self, queries: list[list[int]]) -> list[list[int]]:
        results = self._translator.translate_batch(
            [self.tokenizer.convert_ids_to_tokens(query) for query in queries],
            max_batch_size=_QUERIES_PER_PASS,
            beam_size=GENERATION["num_beams"],
            num_hypotheses=GENERATION["num_return_sequences"],
            min_decoding_length=GENERATION["min_new_tokens"],
            max_decoding_length=int(GENERATION["max_length"]) - 1,  # transformers counts the start token
            no_repeat_ngram_size=GENERATION["no_repeat_ngram_size"],
            length_penalty=GENERATION["length_penalty"],
        )
        return [self.tokenizer.convert_tokens_to_ids(tokens) for result in results for tokens in result.hypotheses]

    def _generate_on_gpu(self, queries: list[list[int]]) -> list[list[int]]:
        inputs = self.tokenizer.pad({"input_ids": queries}, return_tensors="pt").to(self.device)
        return self._half_model.generate(**inputs, **GENERATION, do_sample=False).tolist()

    @cached_property
    def _half_model(self) -> Any:
        return load_seq2seq_model(self.name, self.folder).to(self.device, torch.float16).eval()

    @cached_property
    def _translator(self) -> Any:
        import ctranslate2

        converted = converted_models("ctranslate2") / f"{self._version}-{self.cpu_precision}"
        if not converted.exists():
            self._convert(converted)
        return ctranslate2.Translator(
            str(converted), compute_type=self.cpu_precision, intra_threads=torch.get_num_threads()
        )

    def _convert(self, destination: Path) -> None:
        from ctranslate2.converters import TransformersConverter

        # Loading it ourselves gives a clear error for a wrong kind of model, and works on both stacks.
        model, converter = load_seq2seq_model(self.name, self.folder), TransformersConverter(str(self.folder))
        if model.config.model_type == "bart":
            model.config.normalize_before = False  # The converter needs this, and newer configs leave it out.
        converter.load_model = lambda *_, **__: model
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            try:
                converter.convert(f"{scratch}/model", quantization=self.cpu_precision)
            except (ValueError, NotImplementedError) as error:
                raise InputError(f"CTranslate2 can't run '{self.name}' on a CPU: {str(error)[:200]}") from error
            if not destination.exists():
                Path(scratch, "model").rename(destination)


def _short_digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
