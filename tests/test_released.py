"""Files that earlier releases saved. Those in released/ are a tiny CEM, trained for two epochs on cem:sample."""

import shutil
from pathlib import Path

import pytest
from helpers import TINY_CEM, evaluate, run_state, train

from parlai_cem import InputError, model_file
from parlai_cem.workarounds.run_files import run_options, saved_runs

RELEASED = Path(__file__).with_name("released")


def test_a_model_scores_as_it_did():
    report = evaluate(model="cem", model_file=RELEASED / "cem-0.1.0")
    assert float(report["ppl"]) == pytest.approx(111.335, rel=1e-3)


def test_a_run_resumes(tmp_path):
    path = shutil.copytree(RELEASED, tmp_path / "run") / "cem-0.1.0"
    steps = run_state(f"{path}.checkpoint")["_train_steps"]
    train(TINY_CEM, model_file=path, embedding_size=8, precision="float32", max_train_steps=steps + 2)
    assert [report["train_steps"] for report in run_state(f"{path}.checkpoint")["valid_reports"][-2:]] == [
        steps,
        steps + 2,
    ]


def test_a_run_from_a_replaced_zoo_model_resumes_under_its_successor_only(tmp_path):
    path = str(tmp_path / "m")
    model_file.save(path, "cem", {"run": {"options": {"init_model": "(file e2e567b3e4d2)"}}}, {})
    assert path in saved_runs(path, run_options({"init_model": model_file.shipped("cem")}))
    with pytest.raises(InputError, match="belongs to another run"):
        saved_runs(path, run_options({"init_model": model_file.shipped("coral")}))
