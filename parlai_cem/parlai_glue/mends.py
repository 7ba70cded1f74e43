"""Everything that mends ParlAI 1.7.2. Its files are never edited, and other agents keep its training loop."""

import json
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.nn import lr_scheduler
from parlai.scripts.train_model import TrainLoop
from torch.optim.lr_scheduler import ReduceLROnPlateau

from parlai_cem.data.errors import InputError
from parlai_cem.parlai_glue.train_loop import SafeLoop
from parlai_cem.storage import model_file

_EVALUATION_BATCH_SIZE = 64


@cache
def apply() -> None:
    """Our agents and teachers call this when they are used. Importing them changes nothing."""
    TrainLoop.__new__ = staticmethod(_new_train_loop)
    lr_scheduler.ReduceOnPlateauLRScheduler.__init__ = _init_plateau
    Opt.load = staticmethod(partial(_load_opt, Opt.load))
    sys.excepthook = partial(_report_error, sys.excepthook)


class _UseSafeLoop(str):
    """Marks the options of our agents' runs. A spawned worker starts its loop from these alone."""

    def __reduce__(self) -> Any:
        return _mend_worker, ()


def _mend_worker() -> _UseSafeLoop:
    apply()
    return _UseSafeLoop("parlai_cem")


def set_script_defaults(parser: ParlaiParser, partial_opt: Opt, training: dict[str, Any], chat: dict[str, Any]) -> None:
    """ParlAI doesn't say which script is running, but each has options that no other has."""
    if partial_opt.get("distributed_world_size") == 0:
        raise InputError("Distributed runs need GPUs, and none was found. Use train_model or eval_model.")
    if "validation_metric" in partial_opt:
        parser.set_defaults(**training, train_loop=_UseSafeLoop("parlai_cem"))
        if not partial_opt.get("task"):
            parser.set_defaults(task="cem")
            parser.add_task_args("cem", partial_opt)
    elif "safety" in partial_opt:
        raise InputError("safe_interactive turns away people in distress who swear. Use `parlai interactive`.")
    elif partial_opt.get("interactive_mode") and "host" in partial_opt:
        raise InputError("interactive_web shows every visitor the same conversation. Use `parlai-cem serve`.")
    elif partial_opt.get("interactive_mode"):
        parser.set_defaults(loglevel="warn", **chat)
        if partial_opt.get("task") == "interactive":
            parser.set_defaults(task="cem")
    elif "report_filename" in partial_opt and partial_opt["num_examples"] <= 0:
        # With -ne, batches would score other examples than the first ones.
        parser.set_defaults(batchsize=_EVALUATION_BATCH_SIZE)


def _new_train_loop(cls: type, opt: Opt) -> Any:
    """No hook of an agent reaches the loop's saving and resuming, so our runs get a subclass of it."""
    return object.__new__(type(cls.__name__, (SafeLoop, cls), {}) if opt.get("train_loop") else cls)


def _init_plateau(
    self: Any, optimizer: Any, patience: int, decay: float, warmup_updates: int, warmup_rate: float
) -> None:
    """The default schedule of stock agents passes `verbose`, which current torch rejects."""
    lr_scheduler.ParlAILRScheduler.__init__(self, warmup_updates, warmup_rate)
    self.scheduler = ReduceLROnPlateau(optimizer, "min", factor=decay, patience=patience)


def _load_opt(load: Any, path: str) -> Opt:
    """One of our models needs nothing from a damaged `.opt`, so that is written again."""
    model = str(path).removesuffix(".opt")
    if model_file.is_ours(model):
        try:
            json.loads(Path(path).read_bytes())["model"]
        except (ValueError, KeyError, TypeError):
            model_file.write_companions(model, model_file.read_header(model))
    return load(path)


def _report_error(report_other: Any, kind: type[BaseException], error: BaseException, traceback: Any) -> None:
    if isinstance(error, InputError):
        print(f"Error: {error}", file=sys.stderr)
    else:
        report_other(kind, error, traceback)
