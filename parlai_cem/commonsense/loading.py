"""How `--comet` names a source."""

from functools import cache
from pathlib import Path

import torch

from parlai_cem.commonsense.mini import MiniSource
from parlai_cem.commonsense.seq2seq import Seq2SeqSource
from parlai_cem.commonsense.source import Source
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import RELATIONS
from parlai_cem.storage.zoo import shipped

BUILT_IN = ("mini", "bart")
COMET_BART = "mismayil/comet-bart-ai2"
COMET_HELP = "Commonsense model: mini, bart, a file from train-comet, or a seq2seq hub id or folder."


@cache
def load_source(name: str, device: torch.device, relations: tuple[str, ...] = RELATIONS) -> Source:
    if name != "mini" and not Path(name).is_file():
        return Seq2SeqSource(COMET_BART if name == "bart" else name, device, relations=relations)
    if missing := set(relations) - set(RELATIONS):
        raise InputError(f"--comet {name} does not write {min(missing)}. --comet bart has all of ATOMIC's relations.")
    return MiniSource.load(shipped("comet_mini") if name == "mini" else Path(name), device)
