"""The options of a pretrained language model with adapters."""

from dataclasses import dataclass

from parlai_cem.data.errors import InputError
from parlai_cem.data.turns import RELATIONS
from parlai_cem.models.options import Options, option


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
    emotion_weight: float = option(0.3, "Weight of the emotion loss.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.context_window < 0 or self.context_window == 1 or self.lora_rank < 0:
            raise InputError("--context-window must be 0 or at least 2, and --lora-rank at least 0.")

    @property
    def relations(self) -> tuple[str, ...]:
        return RELATIONS if self.commonsense_prompt else ()

    @property
    def predicts_emotion(self) -> bool:
        return self.emotion_head

    @property
    def face(self) -> float:
        return self.face_weight or 0.0
