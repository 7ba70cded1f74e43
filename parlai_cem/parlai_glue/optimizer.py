"""Adam, and ParlAI's learning-rate schedules as functions of a state that is plain JSON and so resumes exactly."""

import math
from dataclasses import dataclass
from typing import Any

from parlai.core.opt import Opt
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer

from parlai_cem.models.trainable import Trainable
from parlai_cem.storage import model_file

# A run shorter than its warm-up would never reach a useful rate.
_LONGEST_WARM_UP = 0.1


def build_adam(opt: Opt, responder: Trainable) -> Optimizer:
    """ParlAI would force AMSGrad on `adam`, and ignore --betas for `adamw`."""
    by_settings: dict[tuple[float, float], list[Tensor]] = {}
    for name, weight in responder.network.named_parameters():
        if weight.requires_grad:
            decay = (opt["weight_decay"] or 0.0) if weight.dim() > 1 else 0.0
            by_settings.setdefault((decay, responder.rate_scale(name)), []).append(weight)
    groups = [{"params": p, "weight_decay": d, "rate_scale": s} for (d, s), p in by_settings.items()]
    kind = Adam if opt["optimizer"] == "adam" else AdamW
    return kind(groups, opt["learningrate"], tuple(opt["betas"]), opt["adam_eps"], fused=True)


def tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"].items()
    return {f"optimizer.{i}.{name}": x for i, values in state for name, x in values.items() if isinstance(x, Tensor)}


def restore(optimizer: Optimizer, path: str) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in model_file.read_tensors(path, "optimizer.").items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


@dataclass
class ScheduleState:
    updates: int = 0
    progress: float = 0.0  # the share of the run's budget that is spent
    decay: float = 1.0
    best_loss: float | None = None
    bad_validations: int = 0


class Schedule:
    def __init__(self, opt: Opt, optimizer: Optimizer, state: ScheduleState) -> None:
        self.opt, self.optimizer, self.state = opt, optimizer, state
        self.step(state.updates)

    def get_last_lr(self) -> float:
        state, kind, warm_up = self.state, self.opt["lr_scheduler"], max(1, self.opt["warmup_updates"])
        rate = self.opt["learningrate"] * state.decay
        rate *= min(1, max((state.updates + 1) / warm_up, state.progress / _LONGEST_WARM_UP))
        if kind == "linear":
            return rate * (1 - state.progress)
        if kind == "cosine":
            return rate * math.cos(math.pi / 2 * state.progress)
        if kind == "invsqrt":
            scale = self.opt["invsqrt_lr_decay_gamma"] if self.opt["invsqrt_lr_decay_gamma"] > 0 else warm_up
            return rate * math.sqrt(scale / max(scale, state.updates + scale - warm_up))
        return rate

    def step(self, updates: int) -> None:
        self.state.updates = updates
        for group in self.optimizer.param_groups:
            group["lr"] = self.get_last_lr() * group.get("rate_scale", 1.0)

    def set_progress(self, progress: float) -> None:
        self.state.progress = min(1.0, progress)
        self.step(self.state.updates)

    def valid_step(self, report: dict[str, Any]) -> None:
        state, kind = self.state, self.opt["lr_scheduler"]
        if kind not in ("reduceonplateau", "fixed") or state.updates < self.opt["warmup_updates"]:
            return
        loss = float(report["loss"])
        improved = kind == "reduceonplateau" and (state.best_loss is None or loss < state.best_loss)
        state.best_loss = loss if improved else state.best_loss
        state.bad_validations = 0 if improved else state.bad_validations + 1
        if state.bad_validations >= self.opt["lr_scheduler_patience"] + (kind == "reduceonplateau"):
            state.decay *= self.opt["lr_scheduler_decay"]
            state.bad_validations = 0
        self.step(state.updates)
