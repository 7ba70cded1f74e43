"""How both agents are set up, saved and loaded, through ParlAI's hooks."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, ClassVar

import torch
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_generator_agent import TorchGeneratorAgent
from torch import Tensor

from parlai_cem import model_file, workarounds
from parlai_cem.agent import decoding, inferences, options, saving
from parlai_cem.agent.history import Dialogue
from parlai_cem.agent.optimizer import Schedule, ScheduleState, build_adam
from parlai_cem.agent.task_text import TaskText, read_task
from parlai_cem.commonsense.source import Source
from parlai_cem.errors import InputError
from parlai_cem.guard.guard import Guard
from parlai_cem.hardware import MemorySweeper, best_device, keep_freed_memory
from parlai_cem.losses import LossWeights, Objective

_TURNS_BETWEEN_SWEEPS = 256


class ManagedAgent(TorchGeneratorAgent):
    KIND: ClassVar[str]
    MODEL_OPTIONS: ClassVar[Sequence[str]]  # saved with the model, and fixed from then on
    LASTING_OPTIONS: ClassVar[Sequence[str]] = ("comet", "text_truncate", "history_size")  # saved, but may be changed
    TRAINING_DEFAULTS: ClassVar[dict[str, Any]]
    CHAT_DEFAULTS: ClassVar[dict[str, Any]]

    @classmethod
    @abstractmethod
    def add_model_options(cls, parser: ParlaiParser) -> None: ...

    @abstractmethod
    def uses_commonsense(self) -> bool: ...

    @abstractmethod
    def predicts_emotion(self) -> bool: ...

    @abstractmethod
    def loss_weights(self) -> LossWeights: ...

    @abstractmethod
    def vocabulary_size(self) -> int: ...

    @abstractmethod
    def end_token(self) -> int: ...

    @abstractmethod
    def token_ids(self, text: str) -> list[int]: ...

    def rate_scale(self, weight: Tensor) -> float:
        return 1.0

    # Set-up

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        partial_opt = partial_opt or Opt()
        super().add_cmdline_args(parser, partial_opt)
        options.add_shared_options(parser, partial_opt)
        cls.add_model_options(parser)
        workarounds.set_script_defaults(
            parser, partial_opt, training={**options.TRAINING_DEFAULTS, **cls.TRAINING_DEFAULTS}, chat=cls.CHAT_DEFAULTS
        )
        return parser

    @classmethod
    def upgrade_opt(cls, opt_from_disk: Opt) -> Opt:
        """ParlAI's upgrades are for its own old models, and mistake our short `.opt` for one."""
        return opt_from_disk

    @classmethod
    def history_class(cls) -> type:
        return Dialogue

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        if shared is None:
            opt = self._prepare(opt)
        else:
            for name, value in shared["listener"].items():
                setattr(self, name, value)
        super().__init__(opt, shared)
        self.training_text: TaskText | None = None
        self.sweeper = MemorySweeper(_TURNS_BETWEEN_SWEEPS)

    def _prepare(self, opt: Opt) -> Opt:
        """Settles everything that the dictionary and the model are built from."""
        opt = workarounds.with_missing_defaults(opt, type(self))
        self.weights_file, self.resuming = workarounds.weights_to_load(opt)
        self.saved = model_file.read_header(self.weights_file, self.KIND) if self.weights_file else {}
        options.settle(opt, self.saved.get("options", {}), self.MODEL_OPTIONS, self.weights_file)
        if opt.get("seed") is not None:
            torch.manual_seed(opt["seed"])
        self.opt = opt
        self.device = torch.device("cpu") if opt["no_cuda"] else best_device()

        is_trainer = self._should_initialize_optimizer() and opt.get("task") and not opt.get("final_scoring")
        if not is_trainer and not self.weights_file:
            self.check_usable_untrained()
        if not opt.get("interactive_mode"):
            keep_freed_memory()
        self.training_text = read_task(opt, "train") if is_trainer else None
        self.emotions: list[str] = self.saved.get("emotions", [])
        if (
            self.training_text
            and self.predicts_emotion()
            and not set(self.training_text.emotions) <= set(self.emotions)
        ):
            self.emotions = self.training_text.emotions
        self.commonsense: Source | None = None
        if self.uses_commonsense():
            fine_tuning = bool(is_trainer) and not self.resuming
            self.commonsense = inferences.choose_source(opt, self.saved, self.device, fine_tuning)
        self.guard = Guard(opt["helplines"], self.device) if opt["crisis_guard"] else None
        self.episodes_seen: int = self.saved.get("run", {}).get("episodes", 0) if self.resuming else 0
        return opt

    def check_usable_untrained(self) -> None:
        raise InputError(f"-m {self.KIND} needs a trained model here: add -mf zoo:{self.KIND}, or your own model file.")

    def _get_init_model(self, opt: Opt, shared: Any) -> tuple[str | None, bool]:
        return (None, False) if shared else (self.weights_file, not self.resuming and bool(self.weights_file))

    def _load_beam_block_list(self) -> list[list[int]]:
        return decoding.read_block_list(self.opt.get("beam_block_list_filename"), self.token_ids)

    def build_criterion(self) -> Objective:
        count_predictions = self.opt["face_counts"] == "predictions"
        return Objective(
            self.vocabulary_size(),
            self.end_token(),
            self.loss_weights(),
            count_predictions,
            self.opt["face_scale"] == "log",
        )

    def init_optim(self, params: list[Tensor], **_: Any) -> bool:
        if self.opt["optimizer"] in ("adam", "adamw"):
            self.optimizer = build_adam(self.opt, params, self.rate_scale)
        else:
            super().init_optim(params)
        if self.resuming and self.weights_file:
            saving.restore_optimizer(self.optimizer, model_file.read_tensors(self.weights_file, "optimizer."))
        return False

    def build_lr_scheduler(self, states: Any = None, hard_reset: bool = False) -> None:
        state = ScheduleState(**self.saved.get("run", {}).get("schedule", {}) if self.resuming else {})
        self._number_training_updates = state.updates
        self.scheduler = Schedule(self.opt, self.optimizer, state)

    def share(self) -> dict[str, Any]:
        names = ("saved", "device", "emotions", "commonsense", "guard", "episodes_seen")
        return {**super().share(), "listener": {name: getattr(self, name) for name in names}}

    @property
    def network(self) -> Any:
        """The model without its DistributedDataParallel wrapper."""
        return getattr(self.model, "module", self.model)

    # Files

    def weights(self) -> dict[str, Tensor]:
        return dict(self.network.state_dict())

    def header(self) -> dict[str, Any]:
        given = self.opt.get("override", {})
        return {
            "kind": self.KIND,
            "options": {name: self.opt[name] for name in (*self.MODEL_OPTIONS, *self.LASTING_OPTIONS)},
            "decoding": {name: given[name] for name in options.DECODING_OPTIONS if name in given},
            "emotions": self.emotions,
            "commonsense_source": self.commonsense.fingerprint if self.commonsense else None,
        }

    def save(self, path: str | None = None, run: dict[str, Any] | None = None) -> None:
        """`run` is the training loop's state. It goes in the same file, so the two can't disagree."""
        path = path or self.opt["model_file"]
        header = self.header()
        tensors = saving.prefixed("model.", self.weights()) | saving.prefixed("face.", self.criterion.state_dict())
        if run is not None:
            header["run"] = {**run, "episodes": self.episodes_seen, "schedule": asdict(self.scheduler.state)}
        if path.endswith(".checkpoint"):
            tensors |= saving.prefixed("optimizer.", saving.optimizer_tensors(self.optimizer))
        saving.write_companions(path, header)
        model_file.save(path, self.KIND, header, tensors)

    def load(self, path: str) -> dict[str, Any]:
        saved_emotions = model_file.read_header(path, self.KIND)["emotions"]
        saving.restore_weights(self.weights(), path, "model.", self.emotions, saved_emotions)
        saving.restore_weights(self.criterion.state_dict(), path, "face.")
        return {}
