"""The options of a pretrained language model with adapters."""

from dataclasses import dataclass

from parlai_cem.commonsense.loading import COMET_HELP
from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import COGNITIVE_RELATIONS, RELATIONS
from parlai_cem.models.options import FACE_WEIGHT, Options, option


@dataclass(frozen=True)
class LmOptions(Options):
    CHAT_DEFAULTS = {"beam_block_ngram": 4, "beam_min_length": 4, "avoid_repeats": True, "half_weights": True}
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

    base_model: str = option("HuggingFaceTB/SmolLM2-135M-Instruct", "Hub id or folder of a causal model.", "lasting")
    context_window: int = option(0, "The reply and the N-1 turns before it; 0 for all turns.", "lasting")
    system_prompt: str = option("Listen with empathy.", "For models that have a chat template.", "lasting")
    lora_rank: int = option(8, "Rank of the adapters on every linear layer; 0 tunes all weights.", "fixed")
    emotion_head: bool = option(True, "Predict the emotion, and train with its loss.", "fixed")
    commonsense_prompt: bool = option(False, "Add a few inferences to the last message.", "fixed")
    whole_conversations: bool = option(
        True, "Train on a conversation's turns together once it ends, in one pass where they share a prefix."
    )
    half_weights: bool = option(False, "Hold weights in float16 on a CPU, as chat does.")
    text_truncate: int = option(512, saved="lasting")
    emotion_weight: float = option(0.3, "Weight of the emotion loss.", "lasting")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context_window < 0 or self.context_window == 1 or self.lora_rank < 0:
            raise InputError("--context-window must be 0 or at least 2, and --lora-rank at least 0.")

    @property
    def turns_read(self) -> int:
        return self.context_window - 1 if self.context_window else super().turns_read

    @property
    def relations(self) -> tuple[str, ...]:
        return RELATIONS if self.commonsense_prompt else ()

    @property
    def predicts_emotion(self) -> bool:
        return self.emotion_head

    @property
    def face(self) -> float:
        return self.face_weight or 0.0


@dataclass(frozen=True)
class CemLmOptions(LmOptions):
    """`-m cem --base-model NAME`."""

    CHAT_DEFAULTS = {"avoid_repeats": True, "half_weights": True, "engine": "auto"}

    base_model: str = option("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Hub id or folder of a causal model.", "lasting")
    comet: str = option("chat", COMET_HELP, "lasting")
    cognitive_relations: str = option(",".join(COGNITIVE_RELATIONS), "Each adds a phrase to a message.", "lasting")
    inference_dropout: float = option(0.2, "Share of training conversations that get no inferences.", "lasting")
    use_inferences: bool = option(True, "false answers without commonsense, to measure what it adds.")
    compact_prompts: bool = option(False, "Mark turns with three tokens, in place of the chat template.", "fixed")
    four_bit_base: bool = option(False, "Round the base model to four bits, in training as in the engine.", "fixed")
    engine: str = option(
        "torch",
        "What writes replies. auto, as in chat, is llama.cpp on a CPU where it can be. Only torch scores perplexity.",
        choices=("auto", "torch", "llama.cpp"),
    )
    history_size: int = option(23, saved="lasting")
    text_truncate: int = option(704, saved="lasting")
    max_reply_length: int = option(80, "Most tokens in a generated reply.", "decoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.commonsense_prompt:
            raise InputError("--commonsense-prompt is Coral's. CEM always reads inferences.")
        if not 0 <= self.inference_dropout <= 1:
            raise InputError("--inference-dropout must be from 0 to 1.")
        if self.four_bit_base and not self.lora_rank:
            raise InputError("--four-bit-base needs adapters: --lora-rank must be above 0.")

    @property
    def cognitive(self) -> list[str]:
        return self.cognitive_relations.replace(",", " ").split()

    @property
    def relations(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*RELATIONS, *self.cognitive])) if self.use_inferences else ()

    @property
    def face(self) -> float:
        return FACE_WEIGHT if self.face_weight is None else self.face_weight
