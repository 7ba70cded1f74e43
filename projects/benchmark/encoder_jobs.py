"""Our sentence encoder against the library that could replace it."""

import subprocess
import sys

from timing import Measured, rate


def encoder_start_transformers(scale: int) -> Measured:
    program = """
from transformers import AutoModel, AutoTokenizer
from parlai_cem.nn.sentence_encoder import SMALL, model_folder
folder = model_folder(*SMALL)
AutoModel.from_pretrained(folder)(**AutoTokenizer.from_pretrained(folder)("I won!", return_tensors="pt"))
"""
    return _start_rate(program), "starts, to the first encoded text"


def encoder_start(scale: int) -> Measured:
    program = """
from parlai_cem.nn.sentence_encoder import sentence_encoder, torch
sentence_encoder(torch.device("cpu")).embed(["I won!"])
"""
    return _start_rate(program), "starts, to the first encoded text"


def _start_rate(program: str) -> float:
    return rate(lambda _: subprocess.run([sys.executable, "-c", program], capture_output=True, check=True), range(4))


JOBS = [encoder_start_transformers, encoder_start]
