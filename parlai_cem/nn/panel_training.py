"""Trains a panel. The scripts in `projects` supply the conversations and the loss."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from parlai_cem.nn.hardware import keep_freed_memory
from parlai_cem.nn.panel import EARLIER_MESSAGES, Encoded, Judge, Panel, encode, summary

_BATCH_SIZE, _RATE, _TERM_RATE = 64, 1.5e-3, 2e-2

Talk = Sequence[str]  # the speaker's messages, ending with the one to judge
Loss = Callable[[Tensor, Tensor], Tensor]  # of a batch's scores, and its places among the talks


class Inputs:
    def __init__(self, talks: Sequence[Talk], file: Path) -> None:
        """Encoding is most of the work, so it is kept in `file` for the next run."""
        keep_freed_memory()
        self._encoded = {text: Encoded(*x) for text, x in torch.load(file).items()} if file.exists() else {}
        texts = sorted({text for talk in talks for text in talk[-1 - EARLIER_MESSAGES :]} - set(self._encoded), key=len)
        for start in tqdm(range(0, len(texts), 256), "Encoding", mininterval=30):
            batch = texts[start : start + 256]
            self._encoded |= {t: x._replace(states=x.states.half()) for t, x in zip(batch, encode(batch), strict=True)}
        if texts:
            torch.save({text: tuple(x) for text, x in self._encoded.items()}, file)

    def __call__(self, talks: Sequence[Talk]) -> tuple[list[Encoded], Tensor]:
        earlier = [summary([self._encoded[text].gist for text in talk[-1 - EARLIER_MESSAGES : -1]]) for talk in talks]
        return [self._encoded[talk[-1]] for talk in talks], torch.stack(earlier)


def fit(panel: Panel, messages: list[Encoded], earlier: Callable[[Tensor], Tensor], loss: Loss, epochs: int) -> None:
    """`earlier` gives what came before the messages at some places, and may vary it."""
    for judge in tqdm(panel.judges, "Training"):
        _fit_judge(judge, messages, earlier, loss, epochs if isinstance(judge, Judge) else 3 * epochs)
    panel.eval()


def _fit_judge(
    judge: nn.Module, messages: list[Encoded], earlier: Callable[[Tensor], Tensor], loss: Loss, epochs: int
) -> None:
    groups = [
        {"params": [x], "lr": _TERM_RATE if name == "terms.weight" else _RATE} for name, x in judge.named_parameters()
    ]
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(messages)).split(_BATCH_SIZE)]
    optimizer, steps = torch.optim.AdamW(groups, weight_decay=0.1, fused=True), len(batches)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / (0.1 * steps), 1 - n / steps))
    for rows in batches:
        optimizer.zero_grad()
        loss(judge.train()([messages[row] for row in rows], earlier(rows)), rows).backward()
        optimizer.step()
        rates.step()
