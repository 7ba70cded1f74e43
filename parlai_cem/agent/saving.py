"""How an agent's state maps to a model file and its companions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from parlai_cem import model_file
from parlai_cem.errors import InputError
from parlai_cem.files import write_whole

_BY_EMOTION = "emotion_"  # in the name of each tensor that has a row for each emotion


def write_companions(path: str | Path, header: model_file.Header) -> None:
    """ParlAI finds a model's agent through `.opt`, and expects a `.dict`. The model file alone holds the model."""
    options = {"model": header["kind"], **header["options"], **header["decoding"]}
    write_whole(f"{path}.opt", json.dumps(options, indent=2))
    write_whole(f"{path}.dict", "".join(f"{word}\n" for word in header.get("words", ())))


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def optimizer_tensors(optimizer: Optimizer) -> dict[str, Tensor]:
    state = optimizer.state_dict()["state"]
    return {f"{i}.{name}": x for i, values in state.items() for name, x in values.items() if isinstance(x, Tensor)}


def restore_optimizer(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        index, name = key.split(".")
        state.setdefault(int(index), {})[name] = tensor
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


def restore_weights(
    weights: Mapping[str, Tensor],
    path: str,
    prefix: str,
    emotions: Sequence[str] = (),
    saved_emotions: Sequence[str] = (),
) -> None:
    """Copies saved tensors into `weights`. New words' rows, and new emotions', keep their starting values."""
    saved = model_file.read_tensors(path, prefix)
    for name, weight in weights.items():
        if _BY_EMOTION in name:
            for row, emotion in enumerate(emotions):
                if emotion in saved_emotions:
                    weight[row] = saved[name][saved_emotions.index(emotion)]
        elif name not in saved or saved[name].shape[1:] != weight.shape[1:] or len(saved[name]) > len(weight):
            raise InputError(f"{path} does not fit its own options: {name} is missing or has another shape.")
        else:
            weight[: len(saved[name])] = saved[name]


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: weight.data for name, weight in model.named_parameters() if weight.requires_grad}


def release(source: str | Path, destination: str | Path) -> None:
    """A copy of a trained model for shipping: in half precision, and closed to further training in place."""
    header: dict[str, Any] = model_file.read_header(source)
    del header["run"]
    model_file.save(destination, header["kind"], header, model_file.halved(model_file.read_tensors(source)))
