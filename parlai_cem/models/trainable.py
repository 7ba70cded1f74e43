"""What the PyTorch models share: how they open, score, generate and save."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from parlai_cem.commonsense.loading import load_source
from parlai_cem.commonsense.source import Source
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Reply, Turn, ranked
from parlai_cem.models.decoding import Blocker, search_for
from parlai_cem.models.options import Options
from parlai_cem.models.responder import Responder, Steering
from parlai_cem.nn.hardware import mixed_precision
from parlai_cem.nn.losses import NO_EMOTION, Losses, LossWeights, Objective, Prediction
from parlai_cem.nn.search import Decoding
from parlai_cem.storage import model_file

_MAX_CHARACTERS_PER_TOKEN = 20


class TrainingText(NamedTuple):
    texts: list[str]
    emotions: list[str]
    held_out_texts: Sequence[str] = ()  # Their words join the dictionary, and shape no weight.
    words: list[str] | None = None  # a given dictionary, to which the texts add nothing


@dataclass(frozen=True)
class Origin:
    """What a model is built from."""

    file: str | None = None
    header: model_file.Header = field(default_factory=dict)
    training: TrainingText | None = None  # only if it is about to be trained
    is_own: bool = True  # false if the file is another run's, which fine-tuning starts from


class Started(NamedTuple):
    """Some of a batch's turns, which a model has read and is ready to answer."""

    rows: Sequence[int]
    decoding: Decoding
    emotion_logits: Tensor | None


def recent_part(text: str, options: Options) -> str:
    """Drops what truncation would, before a tokenizer spends time on it."""
    return text[-options.text_truncate * _MAX_CHARACTERS_PER_TOKEN :]


class Trainable(Responder):
    OPTIONS: ClassVar[type[Options]]
    options: Any
    # `build` sets these:
    network: Any
    vocabulary_size: int
    end: int
    banned: Sequence[int]

    @abstractmethod
    def build(self, origin: Origin) -> None: ...

    @abstractmethod
    def token_ids(self, text: str) -> list[int]: ...

    @abstractmethod
    def reply_text(self, tokens: list[int]) -> str: ...

    @abstractmethod
    def tokens(self) -> list[str]:
        """The vocabulary. Perplexities per token compare only between models that share it."""

    @abstractmethod
    def predict(self, turns: Sequence[Turn]) -> Prediction: ...

    @abstractmethod
    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]: ...

    def __init__(self, options: Options, origin: Origin) -> None:
        super().__init__(options)
        if options.seed is not None:
            torch.manual_seed(options.seed)
        self.emotions = origin.header.get("emotions", [])
        if origin.training and self.options.predicts_emotion and set(origin.training.emotions) - set(self.emotions):
            self.emotions = origin.training.emotions
        if self.options.relations:
            self.commonsense = self._own_source(origin)
        self.build(origin)
        self.objective = Objective(
            self.vocabulary_size,
            self.end,
            LossWeights(options.likelihood_weight, options.emotion_weight, self.options.face),
            count_predictions=options.face_counts == "predictions",
            log_scale=options.face_scale == "log",
        )
        if origin.file:
            self._restore(origin)
        self.network.to(self.device).eval()
        self.objective.to(self.device)
        self.forward: Callable[..., Prediction] = self.network  # Distributed training puts its wrapper here.

    def open_source(self) -> Source:
        return load_source(self.options.comet, self.device, self.options.relations)

    def _own_source(self, origin: Origin) -> Source:
        """A trained model keeps its source. Only fine-tuning changes it."""
        is_fine_tuning = origin.training is not None and not origin.is_own
        own = origin.header.get("options", {}).get("comet", self.options.comet)
        has_moved = Path(own).is_absolute() and not Path(own).exists()
        if own != self.options.comet and not is_fine_tuning and not has_moved:
            warnings.warn(f"This model uses --comet {own}, as in training, not {self.options.comet}.", stacklevel=1)
            self.options = replace(self.options, comet=own)
        source = self.open_source()
        if not is_fine_tuning and origin.header.get("commonsense_source") not in (None, source.fingerprint):
            warnings.warn(f"--comet {own} has changed since training, so scores may differ.", stacklevel=1)
        return source

    def rate_scale(self, name: str) -> float:
        """A weight's learning rate, as a share of the run's."""
        return 1.0

    def unknown_words(self, reply: str) -> int:
        return 0

    def count_tokens(self, text: str) -> int:
        return len(self.token_ids(text))

    def target_ids(self, turn: Turn) -> list[int]:
        return self.token_ids(turn.reply or "")[: self.options.label_truncate if self.network.training else None]

    def precision(self) -> AbstractContextManager[None]:
        choice = self.options.precision
        return mixed_precision(self.device, choice == "bfloat16" or (choice == "auto" and self.network.training))

    def score(self, turns: Sequence[Turn]) -> Losses:
        with self.precision():
            prediction = self.predict(turns)
        return self.losses(turns, prediction)

    def losses(self, turns: Sequence[Turn], prediction: Prediction) -> Losses:
        labels = [self.emotions.index(t.emotion) if t.emotion in self.emotions else NO_EMOTION for t in turns]
        return self.objective.train(self.network.training)(prediction, torch.tensor(labels, device=self.device))

    @torch.no_grad()
    def generate(self, turns: Sequence[Turn], steering: Steering) -> list[Reply]:
        search, replies = search_for(self.options, steering, self.end, self.banned), {}
        with self.precision(), torch.random.fork_rng([], enabled=steering.seed is not None):
            if steering.seed is not None:
                torch.manual_seed(steering.seed % 2**63)
            for rows, decoding, logits in self.start_replies(turns):
                shares = [[]] * len(rows) if logits is None else logits.float().softmax(-1).tolist()
                probs = [ranked(self.emotions, row) for row in shares]
                likeliest = [next(iter(row), None) for row in probs]
                histories = [[recent_part(text, self.options) for text in turns[row].history] for row in rows]
                blocked = list(map(self.blocker.phrases, histories, map(steering.avoid, likeliest)))
                for row, tokens, emotion, p in zip(rows, search.run(decoding, blocked), likeliest, probs, strict=True):
                    text, was_cut = self.reply_text(tokens), len(tokens) == search.max_length
                    replies[row] = Reply(text, emotion, p or None, turns[row].inferences, was_cut=was_cut)
        return [replies[row] for row in range(len(turns))]

    @cached_property
    def blocker(self) -> Blocker:
        return Blocker(self.options, self.token_ids, self.end)

    def weights(self) -> dict[str, Tensor]:
        """What a model file holds of the network, by the names that it has there."""
        return dict(self.network.state_dict())

    def tensors(self) -> dict[str, Tensor]:
        parts = {"model": self.weights(), "face": self.objective.state_dict()}
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def header(self) -> model_file.Header:
        return {
            "options": {name: getattr(self.options, name) for name in self.options.names("fixed", "lasting")},
            "emotions": self.emotions,
            "commonsense_source": self.commonsense.fingerprint if self.commonsense else None,
        }

    def _restore(self, origin: Origin) -> None:
        """New words' rows, new emotions', and the weights that an extension adds keep their starting values."""
        by_emotion = {weight.data_ptr() for weight in self.network.emotion_rows()}
        for prefix, weights in (("model.", self.weights()), ("face.", self.objective.state_dict())):
            saved = model_file.read_tensors(str(origin.file), prefix)
            for name, weight in weights.items():
                if weight.data_ptr() in by_emotion:
                    for row, emotion in enumerate(origin.header["emotions"]):
                        if emotion in self.emotions:
                            weight[self.emotions.index(emotion)] = saved[name][row]
                elif name in saved and saved[name].shape[1:] == weight.shape[1:] and len(saved[name]) <= len(weight):
                    weight[: len(saved[name])] = saved[name]
                elif name in saved or origin.is_own:
                    raise InputError(f"{origin.file} does not fit its options: {name} is missing or has another shape.")
