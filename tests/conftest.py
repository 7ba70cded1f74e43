import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import TINY_CEM, save_tiny_language_model, train
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def datapath(tmp_path_factory):
    os.environ["PARLAI_DATAPATH"] = str(path := tmp_path_factory.mktemp("data"))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return path


@pytest.fixture(autouse=True)
def restore_datapath(datapath):
    """ParlAI writes each --datapath that it parses into the environment."""
    yield
    os.environ["PARLAI_DATAPATH"] = str(datapath)


@pytest.fixture(scope="session")
def real_data(datapath):
    folder = Path(os.environ.get("PARLAI_CEM_TEST_DATA") or "absent").resolve()
    if not folder.is_dir():
        pytest.skip("PARLAI_CEM_TEST_DATA does not name the real data")
    (datapath / "empatheticdialogues").symlink_to(folder / "empatheticdialogues")
    return folder


@pytest.fixture(scope="session")
def bases(tmp_path_factory):
    """A Llama with a chat template, and a GPT-2 without one."""
    return {kind: save_tiny_language_model(kind, tmp_path_factory.mktemp(kind)) for kind in ("llama", "gpt2")}


@pytest.fixture(scope="session")
def tiny(bases):
    """Training options for each agent."""
    coral = {
        "model": "coral",
        "base_model": bases["llama"],
        "task": "cem:sample",
        "batchsize": 4,
        "max_reply_length": 8,
    }
    return {"cem": TINY_CEM, "coral": {**coral, "learningrate": 0.01, "validation_every_n_epochs": 1}}


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    files = {kind: str(tmp_path_factory.mktemp(kind) / "model") for kind in tiny}
    for kind, options in tiny.items():
        train(options, model_file=files[kind], num_epochs=4)
    return files


@pytest.fixture(params=["cem", "coral"])
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def small():
    import parlai_cem

    return parlai_cem.load("zoo:cem_small")


@pytest.fixture(scope="session")
def cem_over_lm(tiny, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("cem_over_lm") / "model")
    options = {"model": "cem", "compact_prompts": True, "four_bit_base": True}
    train(tiny["coral"], **options, cognitive_relations="xWant", model_file=path, num_epochs=6)
    return path
