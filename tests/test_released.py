"""Files that releases saved: a tiny CEM after two epochs of cem:sample, its cache, and a rank-1 Coral."""

import shutil

import pytest
from helpers import RELEASED, TINY_CEM, evaluate, run_state, train

from parlai_cem import InputError
from parlai_cem.commonsense.mini import MiniSource
from parlai_cem.storage import model_file


@pytest.mark.parametrize(("name", "ppl"), [("cem-0.1.0", 111.335), ("cem-0.2.0", 111.335), ("coral-0.2.0", 27.431)])
def test_a_model_scores_as_it_did(name, ppl):
    report = evaluate(model=name.partition("-")[0], model_file=RELEASED / name, skip_generation=True)
    assert float(report["ppl"]) == pytest.approx(ppl, rel=1e-3)


@pytest.mark.parametrize("name", ["cem-0.1.0", "cem-0.2.0"])
def test_a_run_resumes(name, tmp_path):
    path = shutil.copytree(RELEASED, tmp_path / "run") / name
    steps = run_state(f"{path}.checkpoint")["_train_steps"]
    train(TINY_CEM, model_file=path, embedding_size=8, precision="float32", max_train_steps=steps + 2)
    validated = [report["train_steps"] for report in run_state(f"{path}.checkpoint")["valid_reports"]]
    assert validated[-2:] == [steps, steps + 2]
    assert model_file.read_tensors(f"{path}.checkpoint")["optimizer.0.step"] == steps + 2


def test_a_cache_serves_every_inference(tmp_path, monkeypatch):
    (tmp_path / "cem").mkdir()
    shutil.copy(RELEASED / "commonsense-0.2.0.sqlite3", tmp_path / "cem" / "commonsense-v1.sqlite3")
    monkeypatch.setattr(MiniSource, "infer", pytest.fail)
    report = evaluate(model_file=RELEASED / "cem-0.2.0", datapath=tmp_path)
    assert float(report["ppl"]) == pytest.approx(111.335, rel=1e-3)


def test_a_run_resumes_without_its_initial_model_but_not_under_another(tmp_path):
    initial = shutil.copy(RELEASED / "cem-0.2.0", tmp_path / "initial")
    options = {"model": "cem", "task": "cem:sample", "init_model": initial, "model_file": tmp_path / "m"}
    train(options, max_train_steps=1)
    initial.unlink()
    train(options, max_train_steps=2)
    # Releases up to 0.2.0 recorded a zoo model by its contents, as here.
    train(options, max_train_steps=3, init_model="zoo:cem")
    assert run_state(tmp_path / "m.checkpoint")["_train_steps"] == 3
    with pytest.raises(InputError, match="belongs to another run"):
        train(options, max_train_steps=4, init_model=RELEASED / "cem-0.1.0")
