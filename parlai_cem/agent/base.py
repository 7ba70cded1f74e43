"""The agent that CEM and Coral both are: it scores turns, trains on them, and writes replies."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from parlai.core.message import Message
from parlai.core.metrics import AverageMetric, Metric
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch, Output
from parlai.core.torch_generator_agent import PPLMetric, TorchGeneratorAgent
from parlai.utils import logging
from torch import Tensor

from parlai_cem import model_file, workarounds
from parlai_cem.agent import options, saving
from parlai_cem.agent.history import Dialogue
from parlai_cem.agent.schedule import Schedule, ScheduleState
from parlai_cem.agent.task_text import TaskText, emotion_label, read_task
from parlai_cem.commonsense.cache import cached_inferences
from parlai_cem.commonsense.source import Source, load_source
from parlai_cem.errors import InputError
from parlai_cem.files import read_text, split_lines
from parlai_cem.guard.guard import Guard, unreadable
from parlai_cem.hardware import best_device, cache_few_kernels, keep_freed_memory, mixed_precision
from parlai_cem.losses import NO_EMOTION, Losses, LossWeights, Objective
from parlai_cem.metrics import perplexities
from parlai_cem.nn.search import Decoding, Search, ngrams
from parlai_cem.text import tokenize
from parlai_cem.turns import Prediction, Reply, Turn

_MAX_CHARACTERS_PER_TOKEN = 20
_REPEATED_OPENING = 8


class Started(NamedTuple):
    """A batch of turns that a model has read and is ready to answer."""

    decoding: Decoding
    emotion_logits: Tensor | None


class ListenerAgent(TorchGeneratorAgent):
    KIND: ClassVar[str]
    MODEL_OPTIONS: ClassVar[Sequence[str]]  # saved with the model, and fixed from then on
    LASTING_OPTIONS: ClassVar[Sequence[str]] = ("comet", "text_truncate", "history_size")  # saved, but may be changed
    TRAINING_DEFAULTS: ClassVar[dict[str, Any]]
    CHAT_DEFAULTS: ClassVar[dict[str, Any]]
    BANNED_TOKENS: Sequence[int]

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

    @abstractmethod
    def reply_text(self, tokens: list[int]) -> str: ...

    @abstractmethod
    def predict(self, turns: Sequence[Turn]) -> Prediction: ...

    @abstractmethod
    def start_replies(self, turns: Sequence[Turn]) -> Started: ...

    def unknown_words(self, reply: str) -> int:
        return 0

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

    def _prepare(self, opt: Opt) -> Opt:
        """Settles everything that the dictionary and the model are built from."""
        opt = workarounds.with_missing_defaults(opt, type(self))
        self.weights_file, self.resuming = workarounds.weights_to_load(opt)
        self.saved = model_file.read_header(self.weights_file, self.KIND) if self.weights_file else {}
        given = opt.get("override", {})
        for name, value in self.saved.get("options", {}).items():
            if name in self.MODEL_OPTIONS and given.get(name, value) != value:
                raise InputError(f"{self.weights_file} has {options.flag(name)} {value}, which can't be changed.")
            opt[name] = given.get(name, value)
        for name in ("comet", "base_model"):
            if opt.get(name, "mini") not in ("mini", "bart") and Path(opt[name]).exists():
                opt[name] = str(Path(opt[name]).resolve())  # The model must open from any directory.
        opt["text_truncate"] = given["truncate"] if given.get("truncate", -1) > 0 else opt["text_truncate"]
        options.check(opt)
        if opt["fp16"]:
            opt.update(fp16=False, precision="bfloat16")
        if opt.get("seed") is not None:
            torch.manual_seed(opt["seed"])
        self.opt = opt
        self.device = torch.device("cpu") if opt["no_cuda"] else best_device()

        is_trainer = self._should_initialize_optimizer() and opt.get("task") and not opt.get("final_scoring")
        if not is_trainer and not self.weights_file:
            self.check_usable_untrained()
        if is_trainer:
            cache_few_kernels()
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
        self.commonsense: Source | None = self._load_commonsense(fine_tuning=bool(is_trainer) and not self.resuming)
        self.guard = Guard(opt["helplines"], self.device) if opt["crisis_guard"] else None
        self.episodes_seen: int = self.saved.get("run", {}).get("episodes", 0) if self.resuming else 0
        return opt

    def check_usable_untrained(self) -> None:
        raise InputError(f"-m {self.KIND} needs a trained model here: add -mf zoo:{self.KIND}, or your own model file.")

    def _load_commonsense(self, fine_tuning: bool) -> Source | None:
        if not self.uses_commonsense():
            return None
        own = self.saved.get("options", {}).get("comet", self.opt["comet"])
        has_moved = Path(own).is_absolute() and not Path(own).exists()
        if own != self.opt["comet"] and not fine_tuning and not has_moved:
            logging.warning(f"This model was trained on --comet {own}, and uses that instead of {self.opt['comet']}.")
            self.opt["comet"] = own
        source = load_source(self.opt["comet"], self.device)
        if not fine_tuning and self.saved.get("commonsense_source") not in (None, source.fingerprint):
            logging.warning(
                f"--comet {self.opt['comet']} has changed since this model was trained, so scores may differ."
            )
        return source

    def _get_init_model(self, opt: Opt, shared: Any) -> tuple[str | None, bool]:
        return (None, False) if shared else (self.weights_file, not self.resuming and bool(self.weights_file))

    def _load_beam_block_list(self) -> list[list[int]]:
        path = self.opt.get("beam_block_list_filename")
        phrases = [line.strip() for line in split_lines(read_text(path))] if path else []
        forms = {space + form for p in phrases if p for form in (p, p.lower(), p.capitalize()) for space in ("", " ")}
        return [self.token_ids(form) for form in sorted(forms)]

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
        opt = self.opt
        if opt["optimizer"] in ("adam", "adamw"):
            # ParlAI would force AMSGrad on the one and ignore --betas for the other.
            by_settings: dict[tuple[float, float], list[Tensor]] = {}
            for weight in params:
                decay = (opt["weight_decay"] or 0.0) if weight.dim() > 1 else 0.0
                by_settings.setdefault((decay, self.rate_scale(weight)), []).append(weight)
            groups = [{"params": p, "weight_decay": d, "rate_scale": s} for (d, s), p in by_settings.items()]
            kind = torch.optim.Adam if opt["optimizer"] == "adam" else torch.optim.AdamW
            self.optimizer = kind(groups, opt["learningrate"], tuple(opt["betas"]), opt["adam_eps"], fused=True)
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

    # Messages to turns

    def vectorize(self, obs: Message, history: Dialogue, **_: Any) -> Message:
        if obs.get("text") is None:
            return obs
        labels = obs.get("labels", obs.get("eval_labels"))
        reply = (self.random.choice(labels) if "labels" in obs else labels[0]) if labels else None
        is_ours = self.commonsense and obs.get("commonsense_source") == self.commonsense.fingerprint
        inferences = obs.get("commonsense") if is_ours else None
        return Message(obs, turn=Turn(list(history.history_strings), reply, emotion_label(obs), inferences))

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
            turns=[obs_batch[row]["turn"] for row in rows],
            candidates=[obs_batch[row].get("label_candidates") for row in rows],
            ends=[bool(obs_batch[row]["episode_done"]) for row in rows],
        )

    def recent_part(self, text: str) -> str:
        """Drops what truncation would, before a tokenizer spends time on it."""
        return text[-self.text_truncate * _MAX_CHARACTERS_PER_TOKEN :]

    def prepared(self, turns: Sequence[Turn]) -> list[Turn]:
        """`turns` with their histories cut to size, and with any missing inferences."""
        recent = slice(-self.histsz if self.histsz > 0 else None, None)
        turns = [replace(turn, history=turn.history[recent]) for turn in turns]
        for from_data_set in (True, False):
            waiting = [t for t in turns if t.inferences is None and (t.reply is not None) == from_data_set]
            if self.commonsense and waiting:
                texts = [turn.history[-1] for turn in waiting]
                # What people type in chat never reaches the disk.
                found = (
                    cached_inferences(self.commonsense, texts, self.opt["datapath"])
                    if from_data_set
                    else self.commonsense.infer(texts)
                )
                for turn, inferences in zip(waiting, found, strict=True):
                    turn.inferences = inferences
        return turns

    def precision(self) -> AbstractContextManager[None]:
        choice = self.opt["precision"]
        return mixed_precision(self.device, choice == "bfloat16" or (choice == "auto" and self.is_training))

    # Losses

    def train_step(self, batch: Batch) -> None:
        self.episodes_seen += sum(batch.ends)
        if batch.turns:
            super().train_step(batch)

    def compute_loss(self, batch: Batch, return_output: bool = False) -> Any:
        turns = self.prepared(batch.turns)
        with self.precision():
            prediction = self.predict(turns)
        loss = self.score(batch, turns, prediction)
        return (loss, prediction) if return_output else loss

    def score(self, batch: Batch, turns: Sequence[Turn], prediction: Prediction) -> Tensor:
        """The training loss of `prediction`. Its parts are recorded as metrics."""
        losses = self._losses(turns, prediction)
        guesses = [] if prediction.emotion_logits is None else prediction.emotion_logits.argmax(-1).tolist()
        # ParlAI wants a value for each row of the batch, which for whole conversations is not each turn.
        rows: list[dict[str, Metric]] = [{} for _ in range(batch.batchsize)]
        sums = zip(turns, *(values.tolist() for values in losses[1:]), strict=True)
        for index, (turn, tokens, likelihood, face, correct, emotion) in enumerate(sums):
            metrics: dict[str, Metric] = {
                "loss": AverageMetric(likelihood, tokens),
                "ppl": PPLMetric(likelihood, tokens),
                "token_acc": AverageMetric(correct, tokens),
                "face_loss": AverageMetric(face, tokens),
            }
            if not self.is_training:
                words, unknown = len(tokenize(turn.reply)), self.unknown_words(turn.reply)
                metrics |= perplexities(likelihood, turn.reply, words, unknown, self.vocabulary_size())
            if guesses and turn.emotion:
                metrics["emotion_acc"] = AverageMetric(self.emotions[guesses[index]] == turn.emotion)
            if turn.emotion in self.emotions:
                metrics["emotion_loss"] = AverageMetric(emotion)
            row = rows[index % len(rows)]
            row.update({name: row.get(name) + metric for name, metric in metrics.items()})
        for name in {name for row in rows for name in row}:
            self.record_local_metric(name, [row.get(name) for row in rows])
        return losses.total

    def _losses(self, turns: Sequence[Turn], prediction: Prediction) -> Losses:
        labels = [self.emotions.index(t.emotion) if t.emotion in self.emotions else NO_EMOTION for t in turns]
        return self.criterion.train(self.is_training)(prediction, torch.tensor(labels, device=self.device))

    # Replies

    def eval_step(self, batch: Batch) -> Output | None:
        if not batch.turns:
            return None
        self.model.eval()
        if any(turn.reply is None for turn in batch.turns) and not self.opt.get("hide_labels"):
            # In a chat, each earlier message was screened when it came.
            return _as_output(
                self.reply_live(batch.turns, self.search(), screen_history=not self.opt["interactive_mode"])
            )
        turns = self.prepared(batch.turns)
        if not self.opt.get("hide_labels"):
            with self.precision():
                self.score(batch, turns, self.predict(turns))
        output = Output() if self.skip_generation else _as_output(self.generate(turns, self.search()))
        if self.rank_candidates:
            output.text_candidates = [self._ranked(turn, c) for turn, c in zip(turns, batch.candidates, strict=True)]
        return output

    def reply_live(self, turns: Sequence[Turn], search: Search, screen_history: bool = True) -> list[Reply]:
        """Replies to people: the model speaks only where the guard has nothing to say, and is then checked."""
        histories = [turn.history for turn in turns]
        screened = self.guard.screen(histories, screen_history) if self.guard else [None] * len(turns)
        fixed = [reply or unreadable(history[-1]) for reply, history in zip(screened, histories, strict=True)]
        open_turns = [turn for turn, reply in zip(turns, fixed, strict=True) if reply is None]
        generated = self.generate(self.prepared(open_turns), search) if open_turns else []
        checked = iter(self.guard.vet(generated) if self.guard else generated)
        return [reply or next(checked) for reply in fixed]

    def _ranked(self, turn: Turn, candidates: Sequence[str] | None) -> list[str]:
        """By mean loss, as ParlAI's generators rank."""
        if not candidates:
            return []
        turns = [replace(turn, reply=candidate) for candidate in candidates]
        losses = self._losses(turns, self.predict(turns))
        return [turns[index].reply or "" for index in (losses.likelihood / losses.tokens).argsort().tolist()]

    @torch.no_grad()
    def generate(self, turns: Sequence[Turn], search: Search) -> list[Reply]:
        """The model's own replies to prepared turns."""
        with self.precision():
            started = self.start_replies(turns)
            written = search.run(started.decoding, [self._blocked(turn) for turn in turns])
        logits = started.emotion_logits
        probabilities = [[]] * len(turns) if logits is None else logits.float().softmax(-1).tolist()
        replies = []
        for turn, tokens, probs in zip(turns, written, probabilities, strict=True):
            ranked = dict(sorted(zip(self.emotions, probs, strict=True), key=lambda item: -item[1]))
            replies.append(Reply(self.reply_text(tokens), next(iter(ranked), None), ranked or None, turn.inferences))
        return replies

    def search(self) -> Search:
        opt = self.opt
        return Search(
            self.end_token(),
            opt["max_reply_length"],
            opt["inference"],
            min_length=opt["beam_min_length"],
            beam_size=opt["beam_size"],
            length_penalty=opt["beam_length_penalty"],
            temperature=opt["temperature"],
            top_k=opt["topk"],
            top_p=opt["topp"],
            block_ngram=opt["beam_block_ngram"],
            banned=self.BANNED_TOKENS,
        )

    def _blocked(self, turn: Turn) -> list[list[int]]:
        phrases = list(self.beam_block_list)
        if self.beam_context_block_ngram > 0:
            for text in turn.history:
                phrases += ngrams(self.token_ids(self.recent_part(text)), self.beam_context_block_ngram)
        if self.opt["avoid_repeats"]:
            # A word copied from the message is the one that a small model says twice running.
            phrases += [[token, token] for token in set(self.token_ids(self.recent_part(turn.history[-1])))]
            for text in turn.history[-2::-2]:
                earlier = self.token_ids(self.recent_part(text))
                phrases.append([*earlier, self.end_token()][:_REPEATED_OPENING])
        return phrases


def _as_output(replies: Sequence[Reply]) -> Output:
    return Output(**{field.name: [getattr(reply, field.name) for reply in replies] for field in fields(Reply)})
