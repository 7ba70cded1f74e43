"""`-m cem`: turns conversations into the CEM model's inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from torch import Tensor

from parlai_cem.agent.base import ListenerAgent, Started
from parlai_cem.agent.task_text import read_task
from parlai_cem.cem import options
from parlai_cem.cem.dictionary import CemDictionary
from parlai_cem.cem.embeddings import copy_vectors
from parlai_cem.cem.model import (
    CLS_STATE,
    END,
    LISTENER_STATE,
    NULL,
    SPEAKER_STATE,
    START,
    UNKNOWN,
    CemDecoding,
    CemModel,
    Encoded,
    Example,
)
from parlai_cem.cem.word_states import WordStateCache
from parlai_cem.commonsense.source import AFFECTIVE_RELATION, COGNITIVE_RELATIONS
from parlai_cem.errors import InputError
from parlai_cem.hardware import cache_few_kernels, mixed_precision
from parlai_cem.losses import LossWeights
from parlai_cem.sentence_encoder import WIDTH, sentence_encoder, word_vectors
from parlai_cem.turns import Prediction, Turn

_DROPPED_FROM_INFERENCES = ("to", "none")
_FACE_WEIGHT = 1.5


class CemAgent(ListenerAgent):
    KIND = "cem"
    MODEL_OPTIONS = options.MODEL_OPTIONS
    TRAINING_DEFAULTS = options.TRAINING_DEFAULTS
    CHAT_DEFAULTS = {"beam_block_ngram": 3, "beam_min_length": 4, "avoid_repeats": True}
    BANNED_TOKENS = (NULL, START, UNKNOWN)

    @staticmethod
    def dictionary_class() -> type:
        return CemDictionary

    @classmethod
    def add_model_options(cls, parser: ParlaiParser) -> None:
        options.add_options(parser)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        super().__init__(opt, shared)
        self._word_states = WordStateCache(self.device)
        self._scored: tuple[Sequence[Turn], Encoded] | None = None

    @property
    def variant(self) -> options.Variant:
        return options.VARIANTS[self.opt["variant"]]

    def uses_commonsense(self) -> bool:
        return self.variant.affect or self.variant.cognition

    def predicts_emotion(self) -> bool:
        return self.variant.emotion

    def loss_weights(self) -> LossWeights:
        face = self.opt["face_weight"]
        face = _FACE_WEIGHT * self.variant.face if face is None else face
        return LossWeights(self.opt["likelihood_weight"], self.opt["emotion_weight"], face)

    def build_dictionary(self) -> CemDictionary:
        # A .dict file that merely lies beside the model may be another run's, so only a named one is read.
        named_file = None if self.saved else self.opt.get("override", {}).get("dict_file")
        dictionary = CemDictionary(Opt(self.opt, dict_file=named_file))
        if named_file and len(dictionary) <= UNKNOWN + 1:
            raise InputError(f"--dict-file {named_file} is missing or empty. Make it with `parlai build_dict -m cem`.")
        for word in self.saved.get("words", ()):
            dictionary.add_token(word)
        dictionary.casing = self.saved.get("casing", {})
        if self.training_text is not None:
            others = [split for split in ("valid", "test") if self.opt.get(f"dict_include_{split}")]
            texts = [
                *self.training_text.texts,
                *(text for split in others for text in read_task(self.opt, split).texts),
            ]
            dictionary.learn(texts, add_words=not named_file and not self.resuming)
        return dictionary

    def build_model(self) -> CemModel:
        if self.training_text is not None:
            cache_few_kernels()  # A little slower, but a long run then stays under 3 GB.
        model = CemModel(options.model_config(self.opt, len(self.dict), len(self.emotions)))
        if len(self.dict) > len(self.saved.get("words", ())) and self.training_text is not None:
            self._initialise_words(model)
        model.embedding.requires_grad_(not self.opt["embedding_type"].endswith("-fixed"))
        return model

    def vocabulary_size(self) -> int:
        return len(self.dict)

    def end_token(self) -> int:
        return END

    def token_ids(self, text: str) -> list[int]:
        return self.dict.txt2vec(text)

    def reply_text(self, tokens: list[int]) -> str:
        return self.dict.vec2txt(tokens)

    def unknown_words(self, reply: str) -> int:
        return self.token_ids(reply).count(UNKNOWN)

    def rate_scale(self, weight: Tensor) -> float:
        name = next(name for name, known in self.network.named_parameters() if known is weight)
        return 1.0 if name.startswith(("decoder.", "output_", "copy_")) else self.opt["encoder_lr_scale"]

    def header(self) -> dict[str, Any]:
        casing = {word: form for word, form in self.dict.casing.items() if word in self.dict}
        return {**super().header(), "words": list(self.dict.keys()), "casing": casing}

    def predict(self, turns: Sequence[Turn]) -> Prediction:
        replies = [self.token_ids(turn.reply or "") for turn in turns]
        if self.is_training:
            return self.model(self._examples(turns), [reply[: self.label_truncate] for reply in replies])
        # Evaluation answers the turns that it has just scored.
        self._scored = turns, self.network.encode(self._examples(turns))
        return self.network.decode(self._scored[1], replies)

    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]:
        scored, self._scored = self._scored, None
        encoded = scored[1] if scored and scored[0] is turns else self.network.encode(self._examples(turns))
        yield Started(range(len(turns)), CemDecoding(self.network, encoded), encoded.emotion_logits)

    def _initialise_words(self, model: CemModel) -> None:
        weight, kind = model.embedding.weight.data, self.opt["embedding_type"]
        if self.opt["embedding_file"]:
            copy_vectors(self.opt["embedding_file"], self.dict.tok2ind, weight)
        elif kind == "minilm":
            with mixed_precision(self.device, self.opt["precision"] != "float32"):
                weight.copy_(word_vectors(list(self.dict.keys()), weight.size(1), self.device))
        else:
            try:
                self._copy_embeddings(model.embedding.weight, kind)
            except (ImportError, OSError) as error:
                raise InputError(
                    f"ParlAI can't fetch --embedding-type {kind} ({error}). "
                    "Download the vectors and pass the text file as --embedding-file."
                ) from error
        weight.copy_(F.normalize(weight))
        if not model.config.tie_embeddings:
            model.output_weight.data.copy_(weight)
        # Starting from word frequencies saves the steps that learning them would take.
        counts = torch.tensor([self.dict.freq[word] for word in self.dict.keys()]).float()  # noqa: SIM118 (not a dict)
        counts[: UNKNOWN + 1] = 0
        counts[END] = counts.max()
        model.output_bias.data.copy_(((counts + 1) / counts.sum()).log())

    def _examples(self, turns: Sequence[Turn]) -> list[Example]:
        contexts = [self._context_words(turn.history) for turn in turns]
        is_live = any(turn.reply is None for turn in turns)
        features = self._features(contexts, is_live) if self.opt["pretrained_context"] else [None] * len(turns)
        examples = []
        for turn, utterances, feature in zip(turns, contexts, features, strict=True):
            context, states = [START], [CLS_STATE]
            for index, words in enumerate(utterances):
                context += self.dict.ids(words)
                states += [SPEAKER_STATE if (len(utterances) - index) % 2 else LISTENER_STATE] * len(words)
            cognitive = [self._inference_ids(turn, relation) for relation in COGNITIVE_RELATIONS]
            examples.append(Example(context, states, cognitive, self._inference_ids(turn, AFFECTIVE_RELATION), feature))
        return examples

    def _context_words(self, history: Sequence[str]) -> list[tuple[str, ...]]:
        """The newest words that fit, by utterance."""
        utterances: list[tuple[str, ...]] = []
        room = self.text_truncate
        for text in reversed(history):
            utterances.insert(0, tuple(self.dict.tokenize(self.recent_part(text))[-room:]))
            room -= len(utterances[0])
            if room == 0:
                break
        return utterances

    def _inference_ids(self, turn: Turn, relation: str) -> list[int]:
        text = " ".join(turn.inferences[relation]) if turn.inferences else ""
        # Short plain phrases need no more than this, and the full tokenizer would slow each step.
        words = text.lower().replace("'s", " 's").replace(".", " ").replace(",", " ").split()
        ids = self.dict.ids(word for word in words if word not in _DROPPED_FROM_INFERENCES)
        return [token for token in ids if token != UNKNOWN]

    def _features(self, contexts: list[list[tuple[str, ...]]], is_live: bool) -> list[Tensor]:
        """The sentence encoder's state for each word. [CLS] gets the mean of the speaker's."""
        utterances = list(dict.fromkeys(words for context in contexts for words in context))
        cached = self._word_states.for_training if self.is_training else self._word_states.for_scoring
        # Nothing that people type is kept between calls.
        encode = sentence_encoder(self.device).word_states if is_live else cached
        known = dict(zip(utterances, encode(utterances), strict=True))
        features = []
        for context in contexts:
            states = [known[words].float() for words in context]
            spoken = torch.cat(states[::-2])
            summary = spoken.mean(0, keepdim=True) if len(spoken) else spoken.new_zeros(1, WIDTH)
            features.append(torch.cat([summary, *states]))
        return features
