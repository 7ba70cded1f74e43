"""Everything that mends ParlAI 1.7.2. Its files are never edited, and other agents keep its training loop."""

import sys
from types import TracebackType
from typing import Any

from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.nn import lr_scheduler
from parlai.scripts.train_model import TrainLoop
from torch.optim.lr_scheduler import ReduceLROnPlateau

from parlai_cem.errors import InputError
from parlai_cem.workarounds.run_files import weights_to_load
from parlai_cem.workarounds.train_loop import SafeLoop

__all__ = ["set_script_defaults", "weights_to_load", "with_missing_defaults"]

_EVALUATION_BATCH_SIZE = 64


class _UseSafeLoop(str):
    """Marks the options of our agents' runs. Unpickling it imports this module, which mends spawned workers too."""

    __slots__ = ()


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


def with_missing_defaults(opt: Opt, agent_class: Any) -> Opt:
    """`create_agent_from_model_file` parses no command line, so it leaves out the defaults."""
    parser = ParlaiParser(add_model_args=True)
    is_chat = bool(opt.get("interactive_mode"))
    agent_class.add_cmdline_args(parser, Opt(interactive_mode=is_chat))
    return Opt({**vars(parser.parse_known_args([])[0]), "datatype": "valid", **opt})


def _new_train_loop(cls: type, opt: Opt) -> Any:
    """No hook of an agent reaches the loop's saving and resuming, so our runs get a subclass of it."""
    return object.__new__(type(cls.__name__, (SafeLoop, cls), {}) if opt.get("train_loop") else cls)


def _init_plateau(
    self: Any, optimizer: Any, patience: int, decay: float, warmup_updates: int, warmup_rate: float
) -> None:
    """The default schedule of stock agents passes `verbose`, which current torch rejects."""
    lr_scheduler.ParlAILRScheduler.__init__(self, warmup_updates, warmup_rate)
    self.scheduler = ReduceLROnPlateau(optimizer, "min", factor=decay, patience=patience)


def _report_error(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    if isinstance(error, InputError):
        print(f"Error: {error}", file=sys.stderr)
    else:
        _report_other_error(kind, error, traceback)


TrainLoop.__new__ = staticmethod(_new_train_loop)
lr_scheduler.ReduceOnPlateauLRScheduler.__init__ = _init_plateau
_report_other_error, sys.excepthook = sys.excepthook, _report_error
