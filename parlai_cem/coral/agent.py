"""`-m coral`: turns conversations into a pretrained language model's inputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from parlai.core.dict import DictionaryAgent
from parlai.core.message import Message
from parlai.core.opt import Opt
from parlai.core.params import ParlaiParser
from parlai.core.torch_agent import Batch
from parlai.utils.distributed import is_distributed
from torch import Tensor

from parlai_cem.agent.base import ListenerAgent, Started
from parlai_cem.agent.history import Dialogue
from parlai_cem.agent.saving import trained_weights
from parlai_cem.coral.model import CoralDecoding, CoralModel, Example, length_groups
from parlai_cem.coral.prompts import EMOTION_CUE, Prompter, with_commonsense
from parlai_cem.errors import InputError
from parlai_cem.hub import model_folder
from parlai_cem.losses import LossWeights
from parlai_cem.pretrained import load_causal_model, load_tokenizer
from parlai_cem.turns import Prediction, Turn

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_MAX_WAITING_TURNS = 8
_EMOTION_HEAD_RATE = 0.2
# Each group of prompts also decodes by itself, so splitting must save more padding than it does in scoring.
_DECODING_PASS_COST = 1200


class CoralAgent(ListenerAgent):
    KIND = "coral"
    MODEL_OPTIONS = ("lora_rank", "emotion_head", "commonsense_prompt")
    LASTING_OPTIONS = (*ListenerAgent.LASTING_OPTIONS, "base_model", "context_window", "system_prompt")
    TRAINING_DEFAULTS = {
        "batchsize": 16,
        "eval_batchsize": 64,
        "learningrate": 1e-3,
        "warmup_updates": 30,
        "num_epochs": 1,
        "validation_every_n_epochs": 0.25,
        "validation_max_exs": 640,
        "validation_metric": "ppl",
    }
    CHAT_DEFAULTS = {"beam_block_ngram": 4, "beam_min_length": 4, "avoid_repeats": True, "half_weights": True}

    @classmethod
    def add_model_options(cls, parser: ParlaiParser) -> None:
        add = parser.add_argument_group("Coral").add_argument
        add("--base-model", default=DEFAULT_BASE, help="Hub id or folder of a causal language model.")
        add("--context-window", type=int, default=0, help="The reply and the N-1 turns before it; 0 for all turns.")
        add("--lora-rank", type=int, default=8, help="Rank of the adapters on every linear layer; 0 tunes all weights.")
        add("--emotion-head", type="bool", default=True, help="Predict the emotion, and train with its loss.")
        add("--commonsense-prompt", type="bool", default=False, help="Add a few inferences to the last message.")
        add("--system-prompt", default="Listen with empathy.", help="For models that have a chat template.")
        add(
            "--whole-conversations",
            type="bool",
            default=True,
            help="Train on a conversation's turns together once it ends, in one pass where they share a prefix.",
        )
        add("--half-weights", type="bool", default=False, help="Hold weights in float16 on a CPU, as chat does.")
        parser.set_defaults(text_truncate=512, emotion_weight=0.3)

    def __init__(self, opt: Opt, shared: dict[str, Any] | None = None) -> None:
        self._waiting: list[Turn] = []
        super().__init__(opt, shared)
        if self.opt["context_window"]:
            self.histsz = self.opt["context_window"] - 1
        if shared is None and not self._should_initialize_optimizer():
            self.network.merge_adapters()
            if self.opt["half_weights"] and self.opt["precision"] != "bfloat16":
                self.network.halve_weights()

    def uses_commonsense(self) -> bool:
        return self.opt["commonsense_prompt"]

    def predicts_emotion(self) -> bool:
        return self.opt["emotion_head"]

    def loss_weights(self) -> LossWeights:
        return LossWeights(self.opt["likelihood_weight"], self.opt["emotion_weight"], self.opt["face_weight"] or 0.0)

    def check_usable_untrained(self) -> None:
        """The untuned base is the paper's "vanilla GTD"."""

    def build_dictionary(self) -> DictionaryAgent:
        """Loads the base, whose tokenizer does the work. ParlAI's dictionary holds only its own special tokens."""
        opt = self.opt
        if opt["context_window"] < 0 or opt["context_window"] == 1 or opt["lora_rank"] < 0:
            raise InputError("--context-window must be 0 or at least 2, and --lora-rank at least 0.")
        name, trained_on = opt["base_model"], self.saved.get("options", {}).get("base_model")
        if trained_on not in (None, name) and not Path(name).is_dir():
            raise InputError(
                f"{self.weights_file} was trained on {trained_on}. Only a folder with a copy of it can stand in."
            )
        folder = model_folder(name, self.saved.get("base_revision"))
        # A hub model's folder is named after its commit. Adapters fit only the weights that they were trained on.
        self._revision = None if Path(name).is_dir() else folder.name
        self._base = load_causal_model(name, folder)
        self._vocabulary_size = len(self._base.get_output_embeddings().weight)
        self.positions = getattr(self._base.config, "max_position_embeddings", None) or 2**20
        limit = min(opt["text_truncate"], self.positions - opt["max_reply_length"] - 1)
        self.prompter = Prompter(load_tokenizer(name, folder), opt["system_prompt"], limit)
        self.BANNED_TOKENS = [token for token in self.prompter.special_ids if token != self.prompter.end]
        return DictionaryAgent(Opt(opt, dict_file=None))

    def build_model(self) -> CoralModel:
        first_tokens = [self.token_ids(f" {emotion}")[0] for emotion in self.emotions]
        model = CoralModel(self._base, self.opt["lora_rank"], first_tokens, self.prompter.last_word_offset())
        del self._base
        return model

    def share(self) -> dict[str, Any]:
        shared = super().share()
        names = ("prompter", "positions", "BANNED_TOKENS", "_vocabulary_size")
        shared["listener"] |= {name: getattr(self, name) for name in names}
        return shared

    def vocabulary_size(self) -> int:
        return self._vocabulary_size

    def end_token(self) -> int:
        return self.prompter.end

    def token_ids(self, text: str) -> list[int]:
        return self.prompter.text_ids(text)

    def reply_text(self, tokens: list[int]) -> str:
        return self.prompter.tokenizer.decode(tokens, clean_up_tokenization_spaces=False).strip()

    def rate_scale(self, weight: Tensor) -> float:
        head = self.network.emotion_head
        # Hidden states are large, so at the full rate one step would swing the head's logits.
        return _EMOTION_HEAD_RATE if head is not None and weight is head.weight else 1.0

    def weights(self) -> dict[str, Tensor]:
        return trained_weights(self.network)

    def header(self) -> dict[str, Any]:
        return {**super().header(), "base_revision": self._revision}

    def vectorize(self, obs: Message, history: Dialogue, **_: Any) -> Message:
        obs = super().vectorize(obs, history)
        # Distributed workers must all step together, so they can't wait for conversations to end.
        if "labels" in obs and "turn" in obs and self.opt["whole_conversations"] and not is_distributed():
            self._waiting.append(obs["turn"])
            is_due = obs["episode_done"] or len(self._waiting) == _MAX_WAITING_TURNS
            obs["due"], self._waiting = (self._waiting, []) if is_due else ([], self._waiting)
        return obs

    def batchify(self, obs_batch: Sequence[Message], sort: bool = False) -> Batch:
        batch = super().batchify(obs_batch)
        if any("due" in obs for obs in obs_batch):
            batch.turns = [turn for obs in obs_batch for turn in obs.get("due", ())]
        return batch

    def predict(self, turns: Sequence[Turn]) -> Prediction:
        examples = []
        for turn in turns:
            prompt = self._prompt(turn)
            reply = [
                *self.token_ids(turn.reply or "")[: self.label_truncate if self.is_training else None],
                self.end_token(),
            ]
            examples.append(Example(prompt, reply[: self.positions - len(prompt)]))
        return self.model(examples)

    def start_replies(self, turns: Sequence[Turn]) -> Iterator[Started]:
        prompts = [self._prompt(turn) for turn in turns]
        for rows in length_groups([len(prompt) for prompt in prompts], _DECODING_PASS_COST):
            decoding = CoralDecoding(self.network, [prompts[row] for row in rows])
            yield Started(rows, decoding, decoding.emotion_logits)

    def _prompt(self, turn: Turn) -> list[int]:
        history = [self.recent_part(text) for text in turn.history]
        if turn.inferences:
            history[-1] = with_commonsense(history[-1], turn.inferences)
        if self.emotions:
            # On earlier messages too, so that a turn's prompt stays the start of the next one's.
            history[::-2] = [text + EMOTION_CUE for text in history[::-2]]
        return self.prompter.prompt_ids(history)
