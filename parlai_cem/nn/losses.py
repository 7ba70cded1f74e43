"""CEM's three losses (equations 12 and 17 to 21), for any model that gives a `Prediction`."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from parlai_cem.nn.hardware import top_k

NO_EMOTION = -100
_VOTE_SMOOTHING = 0.1  # An overconfident classifier would outvote the others.


class Prediction(NamedTuple):
    """A model's teacher-forced output for a batch of turns, without padding."""

    logits: Tensor  # [reply tokens, vocabulary], perhaps followed by filler rows
    targets: Tensor  # [reply tokens]
    turn: Tensor  # [reply tokens], the turn that each belongs to
    emotion_logits: Tensor | None  # [turns, emotions]
    emotion_votes: Tensor | None = None  # [turns, emotions, classifiers], if `emotion_logits` combines several


class LossWeights(NamedTuple):
    likelihood: float
    emotion: float
    face: float


class Losses(NamedTuple):
    """`total` is for training. The others hold a value for each turn."""

    total: Tensor
    tokens: Tensor
    likelihood: Tensor
    face: Tensor
    correct: Tensor
    emotion: Tensor
    emotion_logits: Tensor | None


class _NegativeLogLikelihood(torch.autograd.Function):
    """Cross-entropy for each target, whose gradient reuses one vocabulary-sized tensor where autograd makes four."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor) -> Tensor:
        log_probs = logits.log_softmax(-1)
        context.save_for_backward(log_probs, targets)
        return -log_probs.gather(1, targets[:, None])[:, 0].float()

    @staticmethod
    def backward(context: Any, scales: Tensor) -> tuple[Tensor, None]:
        log_probs, targets = context.saved_tensors
        gradient = log_probs.exp_()
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1
        return gradient.mul_(F.pad(scales, (0, len(gradient) - len(scales))).to(gradient.dtype)[:, None]), None


class Objective(nn.Module):
    counts: Tensor

    def __init__(
        self,
        vocabulary_size: int,
        end: int,
        weights: LossWeights,
        count_predictions: bool = True,
        log_scale: bool = False,
    ) -> None:
        super().__init__()
        self.end, self.weights, self.count_predictions, self.log_scale = end, weights, count_predictions, log_scale
        self.register_buffer("counts", torch.zeros(vocabulary_size, dtype=torch.long))

    def face_weights(self) -> Tensor:
        if self.log_scale:
            weights = ((self.counts.max() + 2) / (self.counts + 1)).log()
            # Being uncounted, the end token would get the top weight, and cut replies short.
            weights[self.end] = (weights * (self.counts + 1)).sum() / (self.counts + 1).sum()
        else:
            # Equations 18 and 19. The total count cancels in RF / max RF.
            weights = 1 - self.counts / self.counts.max().clamp(min=1)
        return weights / weights.mean()

    def forward(self, prediction: Prediction, emotions: Tensor) -> Losses:
        """`emotions` holds each turn's label, or `NO_EMOTION`."""
        logits, targets, turn, emotion_logits, votes = prediction
        likelihood = _NegativeLogLikelihood.apply(logits, targets)  # equation 17
        face = self.face_weights()[targets] * likelihood  # equation 20
        total = self.weights.likelihood * likelihood.mean() + self.weights.face * face.mean()  # equation 21
        emotion = likelihood.new_zeros(len(emotions))
        if emotion_logits is not None:
            # Equation 12. Without labels it is zero, yet keeps the head in the graph, as DDP requires.
            emotion = F.cross_entropy(emotion_logits.float(), emotions, reduction="none", ignore_index=NO_EMOTION)
            trained = emotion.sum() if votes is None else _vote_loss(votes, emotions)
            total = total + self.weights.emotion * trained / (emotions != NO_EMOTION).sum().clamp(min=1)

        predicted = top_k(logits.detach()[: len(targets)], 1)[1][:, 0]
        if self.training:
            self._count(predicted if self.count_predictions else targets)
        per_token = torch.stack([torch.ones_like(face), likelihood, face, predicted == targets]).detach()
        per_token = per_token if per_token.is_mps else per_token.double()  # Apple's GPU has no float64.
        sums = per_token.new_zeros(len(per_token), len(emotions)).index_add_(1, turn, per_token)
        return Losses(total, sums[0], sums[1], sums[2], sums[3], emotion.detach(), emotion_logits)

    def _count(self, tokens: Tensor) -> None:
        seen = tokens[tokens != self.end].bincount(minlength=len(self.counts))
        if dist.is_available() and dist.is_initialized():
            dist.all_reduce(seen)
        self.counts += seen


def _vote_loss(votes: Tensor, emotions: Tensor) -> Tensor:
    """Each classifier learns alone. Trained as a sum, the first to fit would leave the others nothing to learn."""
    labels = emotions[:, None].expand(-1, votes.size(-1))
    return F.cross_entropy(votes, labels, reduction="sum", ignore_index=NO_EMOTION, label_smoothing=_VOTE_SMOOTHING)
