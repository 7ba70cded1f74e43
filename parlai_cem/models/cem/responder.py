"""Turns conversations into the CEM model's inputs."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Turn
from parlai_cem.models.cem.embeddings import copy_vectors
from parlai_cem.models.cem.model import (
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
from parlai_cem.models.cem.options import CemOptions
from parlai_cem.models.cem.vocabulary import Vocabulary
from parlai_cem.models.cem.word_states import WordStateCache
from parlai_cem.models.trainable import Origin, Started, Trainable, recent_part
from parlai_cem.nn.hardware import cache_few_kernels, mixed_precision
from parlai_cem.nn.losses import Prediction
from parlai_cem.nn.sentence_encoder import WIDTH, sentence_encoder, word_vectors
from parlai_cem.storage.model_file import Header

_DROPPED_FROM_INFERENCES = ("to", "none")


class CemResponder(Trainable):
    OPTIONS = CemOptions
    options: CemOptions
    end, banned = END, (NULL, START, UNKNOWN)

    def build(self, origin: Origin) -> None:
        training, saved_words = origin.training, origin.header.get("words", ())
        if not training and not origin.file:
            raise InputError("-m cem needs a trained model here: add -mf zoo:cem_small, or your own model file.")
        self.vocabulary = Vocabulary(
            saved_words or (training and training.words) or (), origin.header.get("casing", {})
        )
        if training:
            cache_few_kernels()  # A little slower, but a long run then stays under 3 GB.
            self.vocabulary.learn(training.texts)
            if not training.words and not (origin.file and origin.is_own):
                self.vocabulary.grow(training.held_out_texts, self.options.dict_minfreq, self.options.dict_maxtokens)
        self.vocabulary_size = len(self.vocabulary.words)
        self.network = CemModel(self.options.model_config(self.vocabulary_size, len(self.emotions)))
        if self.vocabulary_size > len(saved_words):
            self.start_words_from(self._word_vectors())
        self.network.embedding.requires_grad_(not self.options.embedding_type.endswith("-fixed"))
        self._word_states = WordStateCache(self.device)
        self._scored: tuple[Sequence[Turn], Encoded] | None = None

    def start_words_from(self, vectors: Tensor) -> None:
        self.network.embedding.weight.data.copy_(F.normalize(vectors))
        if not self.options.tie_embeddings:
            self.network.output_weight.data.copy_(F.normalize(vectors))
        # Starting from word frequencies saves the steps that learning them would take.
        counts = torch.tensor([self.vocabulary.counts[word] for word in self.vocabulary.words]).float()
        counts[: UNKNOWN + 1] = 0
        counts[END] = counts.max()
        self.network.output_bias.data.copy_(((counts + 1) / counts.sum()).log())

    def _word_vectors(self) -> Tensor:
        weight = self.network.embedding.weight.data
        if self.options.embedding_file:
            copy_vectors(self.options.embedding_file, self.vocabulary.index, weight)
        elif self.options.embedding_type == "minilm":
            with mixed_precision(self.device, self.options.precision != "float32"):
                return word_vectors(self.vocabulary.words, weight.size(1), self.device)
        return weight

    def token_ids(self, text: str) -> list[int]:
        return self.vocabulary.ids(self.vocabulary.tokenize(text))

    def reply_text(self, tokens: list[int]) -> str:
        return self.vocabulary.text(tokens)

    def tokens(self) -> list[str]:
        return self.vocabulary.words

    def unknown_words(self, reply: str) -> int:
        return self.token_ids(reply).count(UNKNOWN)

    def rate_scale(self, name: str) -> float:
        return 1.0 if name.startswith(("decoder.", "output_", "copy_")) else self.options.encoder_lr_scale

    def header(self) -> Header:
        casing = {word: form for word, form in self.vocabulary.casing.items() if word in self.vocabulary.index}
        return {**super().header(), "words": self.vocabulary.words, "casing": casing}

    def predict(self, turns: Sequence[Turn]) -> Prediction:
        replies = [self.target_ids(turn) for turn in turns]
        if self.network.training:
            return self.forward(self._examples(turns), replies)
        # Evaluation answers the turns that it has just scored.
        self._scored = turns, self.network.encode(self._examples(turns))
        return self.network.decode(self._scored[1], replies)

    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]:
        scored, self._scored = self._scored, None
        encoded = scored[1] if scored and scored[0] is turns else self.network.encode(self._examples(turns))
        yield Started(range(len(turns)), CemDecoding(self.network, encoded), encoded.emotion_logits)

    def _examples(self, turns: Sequence[Turn]) -> list[Example]:
        contexts = [self._context_words(turn.history) for turn in turns]
        is_live = any(turn.reply is None for turn in turns)
        features = self._features(contexts, is_live) if self.options.pretrained_context else [None] * len(turns)
        examples = []
        for turn, utterances, feature in zip(turns, contexts, features, strict=True):
            context, states = [START], [CLS_STATE]
            for index, words in enumerate(utterances):
                context += self.vocabulary.ids(words)
                states += [SPEAKER_STATE if (len(utterances) - index) % 2 else LISTENER_STATE] * len(words)
            cognitive = [self._inference_ids(turn, [relation]) for relation in self.options.cognitive]
            affective = self._inference_ids(turn, self.options.affective)
            examples.append(Example(context, states, cognitive, affective, feature))
        return examples

    def _context_words(self, history: Sequence[str]) -> list[tuple[str, ...]]:
        """The newest words that fit, by utterance."""
        utterances: list[tuple[str, ...]] = []
        room = self.options.text_truncate
        for text in reversed(history):
            utterances.insert(0, tuple(self.vocabulary.tokenize(recent_part(text, self.options))[-room:]))
            room -= len(utterances[0])
            if room == 0:
                break
        return utterances

    def _inference_ids(self, turn: Turn, relations: Sequence[str]) -> list[int]:
        text = " ".join(tail for r in relations for tail in turn.inferences[r]) if turn.inferences else ""
        # Short plain phrases need no more than this, and the full tokenizer would slow each step.
        words = text.lower().replace("'s", " 's").replace(".", " ").replace(",", " ").split()
        ids = self.vocabulary.ids(word for word in words if word not in _DROPPED_FROM_INFERENCES)
        return [token for token in ids if token != UNKNOWN]

    def _features(self, contexts: list[list[tuple[str, ...]]], is_live: bool) -> list[Tensor]:
        """The sentence encoder's state for each word. [CLS] gets the mean of the speaker's."""
        utterances = list(dict.fromkeys(words for context in contexts for words in context))
        cached = self._word_states.for_training if self.network.training else self._word_states.for_scoring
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
