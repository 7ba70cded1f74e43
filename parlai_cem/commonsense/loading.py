"""How `--comet` names a source."""

from functools import cache
from pathlib import Path

import torch

from parlai_cem.commonsense import chat
from parlai_cem.commonsense.mini import MiniSource
from parlai_cem.commonsense.seq2seq import Seq2SeqSource
from parlai_cem.commonsense.source import Source
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import RELATIONS
from parlai_cem.storage.model_file import read_header
from parlai_cem.storage.zoo import shipped

BUILT_IN = ("mini", "chat", "bart")
COMET_BART = "mismayil/comet-bart-ai2"
COMET_HELP = "Commonsense model: mini, chat, bart, a file from train-comet, or a seq2seq hub id or folder."


@cache
def load_source(name: str, device: torch.device, relations: tuple[str, ...] = RELATIONS) -> Source:
    if name not in ("mini", "chat") and not Path(name).is_file():
        return Seq2SeqSource(COMET_BART if name == "bart" else name, device, relations=relations)
    if missing := set(relations) - set(RELATIONS):
        raise InputError(f"--comet {name} does not write {min(missing)}. --comet bart has all of ATOMIC's relations.")
    path = shipped(f"comet_{name}") if name in BUILT_IN else Path(name)
    return chat.ChatSource(path) if read_header(path)["kind"] == chat.KIND else MiniSource.load(path, device)
