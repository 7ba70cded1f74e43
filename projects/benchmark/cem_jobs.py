"""The yardstick, CEM and the commonsense models."""

import os
import subprocess
import sys
from pathlib import Path

from timing import Measured, evaluation_rate, rate, sample_turns, training_rate

from parlai_cem.data.messages import to_messages

BART_VARIABLE = "PARLAI_CEM_BENCHMARK_BART"
PARLAI = str(Path(sys.executable).with_name("parlai"))


def yardstick(scale: int) -> Measured:
    model = {
        "n_layers": 1,
        "embedding_size": 300,
        "ffn_size": 50,
        "n_heads": 2,
        "variant": "prelayernorm",
        "truncate": 256,
    }
    recipe = {
        "optimizer": "adam",
        "learningrate": 1e-3,
        "lr_scheduler": "invsqrt",
        "warmup_updates": 5,
        "batchsize": 16,
    }
    data = {"task": "empathetic_dialogues", "train_experiencer_only": True, "dict_lower": True}
    return training_rate(80 * scale, 20, model="transformer/generator", **model, **recipe, **data), "training examples"


def cem_train(scale: int) -> Measured:
    return training_rate(200 * scale, 20, model="cem", batchsize=16), "training examples, the paper's size, batch 16"


def cem_greedy(scale: int) -> Measured:
    return evaluation_rate(250 * scale, model_file="zoo:cem_small"), "test turns scored and answered"


def cem_beam(scale: int) -> Measured:
    return evaluation_rate(250 * scale, model_file="zoo:cem_small", inference="beam", beam_size=5), "the same, 5 beams"


def cem_nucleus(scale: int) -> Measured:
    return evaluation_rate(250 * scale, model_file="zoo:cem_small", inference="nucleus"), "the same, sampled"


def cem_chat(scale: int) -> Measured:
    import parlai_cem

    listener = parlai_cem.load("zoo:cem_small")
    conversations = [to_messages(turn.history) for turn in sample_turns(60 * scale)]
    return rate(listener.reply, conversations), "replies, with commonsense and the guard"


def parlai_help(scale: int) -> Measured:
    return rate(lambda _: subprocess.run([PARLAI, "help"], capture_output=True, check=True), range(2), 0), "runs"


def cem_start(scale: int) -> Measured:
    def chat(_: int) -> None:
        subprocess.run(
            [PARLAI, "interactive", "-mf", "zoo:cem_small"], input=b"I got a puppy!\n", capture_output=True, check=True
        )

    return rate(chat, range(2), 0), "starts, with one reply and the exit"


def mini_infer(scale: int) -> Measured:
    return _inference_rate("mini", 1000 * scale), "utterances"


def bart_infer_plain(scale: int) -> Measured:
    from parlai_cem.commonsense.seq2seq import GENERATION
    from parlai_cem.data.turns import RELATIONS
    from parlai_cem.nn.pretrained import load_seq2seq_model, load_tokenizer
    from parlai_cem.storage.hub import model_folder

    name = os.environ[BART_VARIABLE]
    model, tokenizer = (load(name, model_folder(name)) for load in (load_seq2seq_model, load_tokenizer))
    queries = [f"{turn.history[-1]} {relation} [GEN]" for turn in sample_turns(2 * scale) for relation in RELATIONS]
    per_query = rate(lambda query: model.generate(**tokenizer(query, return_tensors="pt"), **GENERATION), queries)
    return per_query / len(RELATIONS), "utterances, one generate call a relation"


def bart_infer(scale: int) -> Measured:
    return _inference_rate(os.environ[BART_VARIABLE], 16 * scale), "utterances"


def _inference_rate(name: str, count: int) -> float:
    from parlai_cem.commonsense.loading import load_source
    from parlai_cem.commonsense.source import infer_all
    from parlai_cem.nn.hardware import best_device, keep_freed_memory

    keep_freed_memory()
    source, texts = load_source(name, best_device()), list({turn.history[-1] for turn in sample_turns(count)})
    return rate(lambda batch: list(infer_all(source, batch)), [["Hello."], texts]) * len(texts)


JOBS = [
    yardstick,
    cem_train,
    cem_greedy,
    cem_beam,
    cem_nucleus,
    cem_chat,
    parlai_help,
    cem_start,
    mini_infer,
    bart_infer_plain,
    bart_infer,
]
