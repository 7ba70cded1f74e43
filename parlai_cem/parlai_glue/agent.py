"""A responder as a ParlAI agent: messages become turns, and options become a typed config."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any, ClassVar

import torch
from parlai.core.dict import DictionaryAgent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output
from parlai.core.torch_generator_agent import TorchGeneratorAgent
from parlai.utils.distributed import is_distributed
from torch import Tensor, nn

from parlai_cem.chat.listener import ChatOptions, Listener
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import Reply, Turn
from parlai_cem.models.loading import check_extension, open_responder
from parlai_cem.models.responder import Responder, Steering
from parlai_cem.models.trainable import Origin, Trainable, TrainingText
from parlai_cem.nn.hardware import MemorySweeper, best_device, has_fast_bfloat16, keep_freed_memory
from parlai_cem.parlai_glue import mends, metrics, optimizer, options, run_files
from parlai_cem.parlai_glue.history import Dialogue
from parlai_cem.parlai_glue.task_text import emotion_label, read_task
from parlai_cem.storage import model_file

_TURNS_BETWEEN_SWEEPS = 256
_MAX_WAITING_TURNS = 8


class ListenerAgent(TorchGeneratorAgent):
    KIND: ClassVar[str]
    RESPONDER: ClassVar[type[Trainable]]

    @classmethod
    def add_cmdline_args(cls, parser: ParlaiParser, partial_opt: Opt | None = None) -> ParlaiParser:
        mends.apply()
        partial_opt = partial_opt or Opt()
        super().add_cmdline_args(parser, partial_opt)
        if "validation_metric" not in partial_opt:
            parser.add_argument("--seed", type=int, help="Seed for sampling.")
        options.add_options(parser, ChatOptions)
        cls.add_responder_args(parser, partial_opt, cls.responder_class(partial_opt))
        return parser

    @classmethod
    def add_responder_args(cls, parser: ParlaiParser, partial_opt: Opt, responder: type[Trainable]) -> None:
        own = responder.OPTIONS
        options.add_options(parser, own)
        mends.set_script_defaults(
            parser, partial_opt, options.TRAINING_DEFAULTS | own.TRAINING_DEFAULTS, own.CHAT_DEFAULTS
        )

    @classmethod
    def responder_class(cls, opt: Opt) -> type[Trainable]:
        return cls.RESPONDER

    @classmethod
    def extension_name(cls) -> str | None:
        """What `-m` takes for a subclass from another package."""
        return None if cls.__module__.startswith("parlai_cem.") else f"{cls.__module__}:{cls.__qualname__}"

    @classmethod
    def upgrade_opt(cls, opt_from_disk: Opt) -> Opt:
        """ParlAI's upgrades are for its own old models, and mistake our short `.opt` for one."""
        return opt_from_disk

    @classmethod
    def history_class(cls) -> type:
        return Dialogue

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        self.listener: Listener = shared["listener"] if shared else self._open(opt)
        super().__init__(opt if shared else self.opt, shared)
        self.responder.forward = self.model
        self._waiting: list[Turn] = []
        self.batches_trained = 0
        self.sweeper = MemorySweeper(_TURNS_BETWEEN_SWEEPS)

    @property
    def responder(self) -> Any:
        return self.listener.responder

    def _open(self, opt: Opt) -> Listener:
        # `create_agent_from_model_file` parses no command line, so it leaves out the defaults.
        opt = Opt({**options.defaults_of(type(self), opt), "datatype": "valid", **opt})
        options.refuse_unsupported(opt)
        self.opt = opt
        is_trainer = bool(self._should_initialize_optimizer() and opt.get("task"))
        origin = run_files.origin_of(opt, self.KIND, is_trainer)
        check_extension(origin, self.extension_name())
        self._responder_class = self.responder_class(opt)
        opt.update(self._responder_class.OPTIONS.settle(opt, opt.get("override", {}), origin.header))
        if opt["fp16"]:
            if not has_fast_bfloat16(best_device(opt["gpu"], opt["no_cuda"])):
                raise InputError("--fp16 true means bfloat16 here, which this hardware lacks. Leave the option out.")
            opt.update(fp16=False, precision="bfloat16")
        if not opt.get("interactive_mode"):
            keep_freed_memory()
        self._origin = replace(origin, training=self.training_text(origin) if is_trainer else None)
        self._run = origin.header.get("run", {}) if origin.is_own else {}
        self.episodes_seen: int = self._run.get("episodes", 0)
        return Listener(self.build_responder(self._origin), ChatOptions.of(opt))

    def training_text(self, origin: Origin) -> TrainingText:
        return read_task(self.opt, "train")

    def build_responder(self, origin: Origin) -> Responder:
        return open_responder(self._responder_class, self._responder_class.OPTIONS.of(self.opt), origin)

    def share(self) -> dict[str, Any]:
        return {**super().share(), "listener": self.listener}

    # ParlAI asks for these parts, which the responder already has.

    def build_dictionary(self) -> DictionaryAgent:
        return DictionaryAgent(Opt(self.opt, dict_file=None))

    def build_model(self) -> nn.Module:
        return getattr(self.responder, "network", nn.Module())

    def build_criterion(self) -> nn.Module:
        return getattr(self.responder, "objective", nn.Module())

    def _get_init_model(self, opt: Opt, shared: Any) -> tuple[None, bool]:
        return None, False

    def _load_beam_block_list(self) -> None:
        return None

    # Training

    def init_optim(self, params: list[Tensor], **_: Any) -> bool:
        if self.opt["optimizer"] in ("adam", "adamw"):
            self.optimizer = optimizer.build_adam(self.opt, self.responder)
        else:
            super().init_optim(params)
        if self._run:
            optimizer.restore(self.optimizer, str(self._origin.file))
        return False

    def build_lr_scheduler(self, states: Any = None, hard_reset: bool = False) -> None:
        state = optimizer.ScheduleState(**self._run.get("schedule", {}))
        self._number_training_updates = state.updates
        self.scheduler = optimizer.Schedule(self.opt, self.optimizer, state)

    def save(self, path: str | None = None, run: dict[str, Any] | None = None) -> None:
        """`run` is the training loop's state. It goes in the same file, so the two can't disagree."""
        path, given = path or self.opt["model_file"], self.opt.get("override", {})
        decoding = {name: given[name] for name in self.responder.options.names("decoding") if name in given}
        header, tensors = {**self.responder.header(), "kind": self.KIND, "decoding": decoding}, self.responder.tensors()
        if self.extension_name():
            stock = next(c for c in type(self).__mro__ if issubclass(c, ListenerAgent) and not c.extension_name())
            added = options.defaults_of(type(self), self.opt).keys() - options.defaults_of(stock, self.opt).keys()
            header["agent"] = self.extension_name()
            header["options"] |= {name: self.opt[name] for name in sorted(added)}
        if run is not None:
            header["run"] = {**run, "episodes": self.episodes_seen, "schedule": asdict(self.scheduler.state)}
        if path.endswith(".checkpoint"):
            tensors |= optimizer.tensors(self.optimizer)
        model_file.write_companions(path, header)
        model_file.save(path, self.KIND, header, tensors)

    # Messages to turns

    def vectorize(self, obs: Message, history: Dialogue, **_: Any) -> Message:
        if obs.get("text") is None:
            return obs
        labels = obs.get("labels", obs.get("eval_labels"))
        reply = (self.random.choice(labels) if "labels" in obs else labels[0]) if labels else None
        source = self.responder.commonsense
        attached = obs.get("commonsense") if source and obs.get("commonsense_source") == source.fingerprint else None
        turn = Turn(list(history.history_strings), reply, emotion_label(obs), attached, persona=obs.get("persona", ""))
        obs = Message(obs, turn=turn)
        # Distributed workers must all step together, so they can't wait for conversations to end.
        if "labels" in obs and getattr(self.responder.options, "whole_conversations", False) and not is_distributed():
            self._waiting.append(obs["turn"])
            is_due = obs["episode_done"] or len(self._waiting) == _MAX_WAITING_TURNS
            obs["due"], self._waiting = (self._waiting, []) if is_due else ([], self._waiting)
        return obs

    def observe(self, observation: Message) -> Message:
        self.observation = super().observe(Message({"episode_done": False, **observation}))
        return self.observation

    def self_observe(self, self_message: Message) -> None:
        super().self_observe(Message({"text": "", **self_message}))

    def batchify(self, obs_batch: Sequence[Message], sort: bool = False) -> Batch:
        is_training = any("labels" in obs for obs in obs_batch)
        rows = [
            row
            for row, obs in enumerate(obs_batch)
            if "turn" in obs and (obs["turn"].reply is not None or not is_training)
        ]
        return Batch(
            batchsize=len(rows),
            valid_indices=torch.tensor(rows, dtype=torch.long),
            is_training=is_training,
            turns=[turn for row in rows for turn in obs_batch[row].get("due", [obs_batch[row]["turn"]])],
            candidates=[obs_batch[row].get("label_candidates") for row in rows],
            ends=[bool(obs_batch[row]["episode_done"]) for row in rows],
        )

    # Steps

    def train_step(self, batch: Batch) -> None:
        self.episodes_seen += sum(batch.ends)
        if batch.turns:
            self.batches_trained += 1
            super().train_step(batch)

    def compute_loss(self, batch: Batch, return_output: bool = False) -> Any:
        losses = self._score(self.responder.prepared(batch.turns), batch.batchsize)
        return (losses.total, losses) if return_output else losses.total

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.turns:
            return None
        self.model.eval()
        self.sweeper.count(len(batch.turns))
        if any(turn.reply is None for turn in batch.turns) and not self.opt.get("hide_labels"):
            return _as_output(self.listener.answer(batch.turns, Steering()))
        turns = self.responder.prepared(batch.turns)
        if not self.opt.get("hide_labels"):
            self._score(turns, batch.batchsize)
        output = Output() if self.skip_generation else _as_output(self.responder.generate(turns, Steering()))
        if self.rank_candidates:
            output.text_candidates = [self._ranked(turn, c) for turn, c in zip(turns, batch.candidates, strict=True)]
        return output

    def _score(self, turns: Sequence[Turn], rows: int) -> Any:
        if losses := self.responder.score(turns):
            for name, values in metrics.by_row(metrics.of_losses(self.responder, turns, losses), rows).items():
                self.record_local_metric(name, values)
        return losses

    def _ranked(self, turn: Turn, candidates: Sequence[str] | None) -> list[str]:
        """By mean loss, as ParlAI's generators rank."""
        if not candidates:
            return []
        texts = list(candidates)
        if not (losses := self.responder.score([replace(turn, reply=text) for text in texts])):
            raise InputError("--rank-candidates needs a model that scores replies, which an engine does not.")
        return [texts[index] for index in (losses.likelihood / losses.tokens).argsort().tolist()]


def _as_output(replies: Sequence[Reply]) -> Output:
    return Output(**{field.name: [getattr(reply, field.name) for reply in replies] for field in fields(Reply)})
