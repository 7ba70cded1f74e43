"""Which commonsense source a model uses, and the inferences that its turns still lack."""

from collections.abc import Sequence
from pathlib import Path

import torch
from parlai.core.opt import Opt
from parlai.utils import logging

from parlai_cem.commonsense.cache import cached_inferences
from parlai_cem.commonsense.source import Source, load_source
from parlai_cem.model_file import Header
from parlai_cem.turns import Turn


def choose_source(opt: Opt, saved: Header, device: torch.device, fine_tuning: bool) -> Source:
    """A trained model keeps its own source, and `opt` is set to match."""
    own = saved.get("options", {}).get("comet", opt["comet"])
    has_moved = Path(own).is_absolute() and not Path(own).exists()
    if own != opt["comet"] and not fine_tuning and not has_moved:
        logging.warning(f"This model was trained on --comet {own}, and uses that instead of {opt['comet']}.")
        opt["comet"] = own
    source = load_source(opt["comet"], device)
    if not fine_tuning and saved.get("commonsense_source") not in (None, source.fingerprint):
        logging.warning(f"--comet {opt['comet']} has changed since this model was trained, so scores may differ.")
    return source


def add_missing(turns: Sequence[Turn], source: Source, datapath: str) -> None:
    for from_data_set in (True, False):
        waiting = [turn for turn in turns if turn.inferences is None and (turn.reply is not None) == from_data_set]
        if texts := [turn.history[-1] for turn in waiting]:
            # What people type in chat never reaches the disk.
            found = cached_inferences(source, texts, datapath) if from_data_set else source.infer(texts)
            for turn, inferences in zip(waiting, found, strict=True):
                turn.inferences = inferences
