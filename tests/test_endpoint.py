"""`parlai-cem export`, and `--engine-url` against a real llama.cpp server that serves the export."""

import json
import socket

import pytest
import torch
import xllamacpp
from helpers import agent_for, mock_server, say, train
from transformers import AutoModelForCausalLM

import parlai_cem
from parlai_cem import InputError
from parlai_cem.cli import main
from parlai_cem.data.turns import Turn
from parlai_cem.models.endpoint import KEY_VARIABLE, Endpoint
from parlai_cem.models.responder import Steering


@pytest.fixture(scope="module")
def exported(cem_over_lm, tmp_path_factory):
    main(["export", "-mf", cem_over_lm, "-o", str(folder := tmp_path_factory.mktemp("export") / "model")])
    return folder


@pytest.fixture(scope="module")
def url(exported):
    params = xllamacpp.CommonParams()
    params.model.path, params.n_ctx, params.api_keys, params.verbosity = str(exported / "model.gguf"), 2048, ["key"], -1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(params)
    yield server.listening_address


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "key")


@torch.no_grad()
def test_the_export_is_the_trained_model(cem_over_lm, exported, url):
    ours = agent_for(model_file=cem_over_lm).responder
    ids = torch.tensor([ours.prompt(Turn(["My cat is ill."]))])
    logits = AutoModelForCausalLM.from_pretrained(exported).float()(ids).logits
    assert torch.allclose(logits, ours.network.lm(ids).logits, atol=0.05)
    messages = [{"role": "system", "content": "Listen with empathy."}, *say("My cat is ill.")]
    served, _ = Endpoint(url, None, 30).complete(messages, temperature=0, max_tokens=2)
    assert served == ours.generate([Turn(["My cat is ill."])], Steering(max_tokens=2))[0].text


def test_a_gpt2_exports_too(tiny, bases, tmp_path):
    train(tiny["coral"], base_model=bases["gpt2"], model_file=tmp_path / "m", max_train_steps=3)
    main(["export", "-mf", str(tmp_path / "m"), "-o", str(tmp_path / "out")])
    ids, ours = torch.tensor([[5, 6, 7]]), agent_for(model_file=tmp_path / "m").responder.network.lm
    assert torch.allclose(
        AutoModelForCausalLM.from_pretrained(tmp_path / "out").float()(ids).logits, ours(ids).logits, atol=0.05
    )


def test_an_endpoint_chats_and_is_a_system_for_compare(cem_over_lm, url, tmp_path):
    reply = parlai_cem.load(cem_over_lm, engine_url=url).reply(say("My cat is ill."), max_tokens=1)
    assert reply.was_cut
    assert reply.commonsense["xReact"]
    main(["compare", url, "-t", "cem:sample", "-o", str(tmp_path)])
    (system,) = json.loads((tmp_path / "report.json").read_text())["systems"]
    assert system["name"] == url.removeprefix("http://")
    assert all(reply["commonsense"] for reply in system["replies"])


def test_the_guard_stands_around_an_endpoint(cem_over_lm):
    said = {"choices": [{"message": {"content": "<think>Hmm.</think> Oh no. My wife gets those. Is it bad?"}}]}
    with mock_server(lambda _: (200, said)) as (url, bodies):
        listener = parlai_cem.load(cem_over_lm, engine_url=url, engine_model="any")
        assert listener.reply(say("I want to end my life tonight")).crisis
        assert not bodies
        assert listener.reply(say("I have a headache")).text == "Oh no. Is it bad?"
    assert bodies[0]["messages"][-1]["content"].startswith("I have a headache [ ")


def test_a_failed_endpoint_gets_a_clear_error(url, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://user:secret@127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match=r"at 127\.0\.0\.1:\d+ gave no answer in 0\.2 seconds"):
            Endpoint(address, "any", 0.2).complete(say("Hi"))
    with pytest.raises(InputError, match="can't be reached"):
        Endpoint(address, "any", 1).complete(say("Hi"))
    with pytest.raises(InputError, match="takes an address"):
        Endpoint("localhost:8080", None, 1)
    monkeypatch.setenv(KEY_VARIABLE, "wrong")
    with pytest.raises(InputError, match=f"401. Set {KEY_VARIABLE}"):
        Endpoint(url, "any", 5).complete(say("Hi"))
