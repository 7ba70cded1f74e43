"""A batch's losses as ParlAI metrics."""

from collections.abc import Callable, Iterator, Sequence

from parlai.core.metrics import AverageMetric, Metric
from parlai.core.torch_generator_agent import PPLMetric
from torch import Tensor

from parlai_cem.losses import Losses
from parlai_cem.turns import Turn

Metrics = dict[str, Metric]


def turn_metrics(
    turns: Sequence[Turn],
    losses: Losses,
    emotions: Sequence[str],
    emotion_logits: Tensor | None,
    from_likelihood: Callable[[float, str], Metrics],
) -> Iterator[Metrics]:
    """`from_likelihood` gives any further metrics of a reply's total loss and its text."""
    guesses = [] if emotion_logits is None else emotion_logits.argmax(-1).tolist()
    sums = zip(turns, *(values.tolist() for values in losses[1:]), strict=True)
    for index, (turn, tokens, likelihood, face, correct, emotion) in enumerate(sums):
        metrics = {
            "loss": AverageMetric(likelihood, tokens),
            "ppl": PPLMetric(likelihood, tokens),
            "token_acc": AverageMetric(correct, tokens),
            "face_loss": AverageMetric(face, tokens),
            **from_likelihood(likelihood, turn.reply),
        }
        if guesses and turn.emotion:
            metrics["emotion_acc"] = AverageMetric(emotions[guesses[index]] == turn.emotion)
        if turn.emotion in emotions:
            metrics["emotion_loss"] = AverageMetric(emotion)
        yield metrics


def by_row(turns: Iterator[Metrics], rows: int) -> dict[str, list[Metric | None]]:
    """ParlAI wants a value for each row of the batch, and a batch of whole conversations has more turns than rows."""
    columns: dict[str, list[Metric | None]] = {}
    for index, metrics in enumerate(turns):
        for name, metric in metrics.items():
            column = columns.setdefault(name, [None] * rows)
            column[index % rows] = metric + column[index % rows]
    return columns
