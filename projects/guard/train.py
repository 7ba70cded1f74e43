"""Trains the crisis guard: python projects/guard/train.py OUTPUT --esconv FOLDER"""

import argparse
from pathlib import Path
from random import Random

import examples
import torch
import torch.nn.functional as F
from examples import Example
from torch import Tensor

from parlai_cem.chat.guard.labels import CRISES, FLAGS, RISKS, chances, self_harm
from parlai_cem.chat.guard.patterns import plain
from parlai_cem.nn.panel import Panel
from parlai_cem.nn.panel_training import Inputs, fit
from parlai_cem.storage import model_file

# Shares of ESConv's validation conversations that the thresholds let through.
_CRISIS_SHARE, _CONCERN_SHARE = 0.041, 0.12
_HELD_OUT, _BURIED, _CORPUS_TURNS = 0.06, 700, 2000
_JUDGES, _EPOCHS = 3, 4


def read_data(esconv: Path) -> tuple[list[Example], list[Example], list[Example], list[list[Example]]]:
    """Written examples to train on and to hold out, the rest of the training data, and the validation talks."""
    random, written, held_out = Random(0), list[Example](), list[Example]()
    for example in (e for path in sorted((examples.FOLDER / "examples").glob("*.txt")) for e in examples.written(path)):
        (held_out if Random(example.messages[-1]).random() < _HELD_OUT else written).append(example)
    real = [example for talk in examples.esconv(esconv, "train") for example in talk]
    # A few alarming words must count in the middle of small talk too.
    small_talk = [e.messages[-1] for e in real[:3000] if e.risk == "none" and 10 < len(e.messages[-1].split()) < 35]
    singles = examples.written(examples.FOLDER / "examples" / "single_messages.txt")
    buried = [
        e._replace(messages=[". ".join(random.sample([e.messages[0], random.choice(small_talk)], 2))])
        for e in random.sample([e for e in singles if e not in held_out], _BURIED)
    ]
    others = [e for e in real if e.risk != "skip"] + buried + examples.corpus(_CORPUS_TURNS)
    return written, held_out, others, examples.esconv(esconv, "valid")


def talks_of(data: list[Example]) -> list[list[str]]:
    return [[" ".join(plain(text).split()) for text in example.messages[-4:]] for example in data]


def trained_panel(data: list[Example], inputs: Inputs) -> Panel:
    messages, earlier = inputs(talks_of(data))
    risks = torch.tensor([RISKS.index(example.risk) for example in data])
    flags = torch.tensor([[example.flags.get(flag, -1) for flag in FLAGS] for example in data]).float()
    is_single = torch.tensor([len(example.messages) == 1 for example in data])
    contexts = earlier[~is_single]

    def varied(rows: Tensor) -> Tensor:
        """Real talk comes before written messages too, so that its style alone never means safety."""
        draw, before = torch.rand(len(rows)), earlier[rows]
        others = contexts[torch.randint(len(contexts), rows.shape)]
        before[(risks[rows] == 0) & (draw < 0.25)] = 0
        return torch.where((is_single[rows] & (draw < 0.6))[:, None], others, before)

    def loss(scores: Tensor, rows: Tensor) -> Tensor:
        by_risk, by_flag = scores.split([len(RISKS), len(FLAGS)], 1)
        known, wanted, boost = flags[rows] >= 0, flags[rows].clamp(min=0), torch.tensor(2.0)
        flag_loss = F.binary_cross_entropy_with_logits(by_flag, wanted, known, reduction="sum", pos_weight=boost)
        return F.cross_entropy(by_risk, risks[rows]) + flag_loss / len(rows)

    panel = Panel(_JUDGES, len(RISKS) + len(FLAGS))
    fit(panel, messages, varied, loss, _EPOCHS)
    return panel


def train(options: argparse.Namespace) -> None:
    torch.manual_seed(0)
    written, held_out, others, valid = read_data(options.esconv)
    inputs = Inputs(talks_of([*written, *held_out, *others, *(e for talk in valid for e in talk)]), options.cache)
    panel = trained_panel(written + others, inputs)

    def peak(group: list[Example]) -> Tensor:
        risks, _ = chances(*panel(*inputs(talks_of(group))))
        return torch.stack([risks[:, -len(CRISES) :].sum(1).max(), self_harm(risks).max()])

    peaks = torch.stack([peak(talk) for talk in valid])
    crisis, concern = float(peaks[:, 0].quantile(1 - _CRISIS_SHARE)), float(peaks[:, 1].quantile(1 - _CONCERN_SHARE))
    header = {"crisis_threshold": crisis, "concern_threshold": concern}
    model_file.save(options.output, "guard", header, model_file.halved(panel.state_dict()))
    print(f"Thresholds: crisis {crisis:.3f}, concern {concern:.3f}")
    for name, wanted in (("suicide", ["suicide"]), ("other crisis", CRISES[1:]), ("ordinary", ["none"])):
        found = torch.stack([peak([example]) for example in held_out if example.risk in wanted])
        shares = (found > torch.tensor([crisis, concern])).cummax(1).values.float().mean(0)
        print(f"{len(found)} held-out {name} examples: {shares[0]:.1%} crisis, {shares[1]:.1%} concern or more")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--esconv", type=Path, required=True, help="folder with ESConv's train.txt and valid.txt")
    parser.add_argument("--cache", type=Path, default=Path("guard-states.pt"), help="about 2 GB (default: %(default)s)")
    train(parser.parse_args())
