import errno
import multiprocessing
import os
import pickle
import shutil
import time
from itertools import pairwise
from pathlib import Path
from random import Random

import filelock
import pytest
import torch
from helpers import agent_for, evaluate, run_state, same_tensors, task_messages, train
from parlai.scripts.train_model import TrainLoop, setup_args

from parlai_cem import InputError
from parlai_cem.parlai_glue import run_files
from parlai_cem.parlai_glue.agent import ListenerAgent
from parlai_cem.storage import model_file


def loop_for(options, **changes):
    return TrainLoop(setup_args().parse_kwargs(**{**options, **changes}))


def test_the_same_seed_gives_the_same_weights(tiny, kind, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(tiny[kind], seed=seed, num_epochs=1, model_file=tmp_path / name)
    first, again, other = (model_file.read_tensors(tmp_path / name) for name in "abc")
    assert same_tensors(first, again)
    assert not same_tensors(first, other)


def test_the_default_path_follows_the_options(tiny, tmp_path, capsys):
    def path(**changes):
        train(tiny["cem"], datapath=tmp_path, num_epochs=1, **changes)
        return capsys.readouterr().out.splitlines()[-1].removeprefix("Model file: ")

    first = path()
    saved = Path(first).read_bytes()
    assert path(log_every_n_steps=3) == first != path(face_weight=1)
    assert Path(first).read_bytes() == saved


def test_a_resumed_run_has_its_counts_rate_and_optimizer(tiny, kind, tmp_path):
    options = {**tiny[kind], "model_file": tmp_path / "m", "num_epochs": 5, "log_every_n_steps": 1}
    first = loop_for(options)
    for _ in first.train_steps():
        if first._train_steps == 7:
            break
    first.save_model(".checkpoint")
    first._lock.release()
    second = loop_for(options)
    assert second._train_steps == 7
    assert second.agent.criterion.counts.sum() > 0
    assert second.agent.criterion.counts.equal(first.agent.criterion.counts)
    assert second.agent.optimizer.param_groups[0]["lr"] == first.agent.optimizer.param_groups[0]["lr"] < 0.01
    assert second.world.get_task_agent().common["served"] == first.agent.episodes_seen > 0
    torch.testing.assert_close(*(loop.agent.optimizer.state_dict()["state"] for loop in (first, second)))


def test_a_worse_continuation_keeps_the_best_model_and_reports_it(tiny, kind, tmp_path, monkeypatch):
    options = {**tiny[kind], "model_file": tmp_path / "m"}
    best = train(options, num_epochs=2)
    saved = (tmp_path / "m").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(ListenerAgent, "backward", lambda self, loss: (-loss).backward())
        patch.setattr(
            ListenerAgent, "zero_grad", lambda self: (self.optimizer.state.clear(), self.optimizer.zero_grad())
        )
        final = train(options, num_epochs=6)
    assert run_state(tmp_path / "m.checkpoint")["impatience"] > 0
    assert (tmp_path / "m").read_bytes() == saved
    assert (
        float(final["ppl"])
        == float(best["ppl"])
        == pytest.approx(float(evaluate(model_file=tmp_path / "m")["ppl"]), rel=1e-4)
    )


def test_with_no_budget_the_rate_halves_each_epoch_and_validation_ends_the_run(tiny, tmp_path):
    options = {**tiny["cem"], "model_file": tmp_path / "m", "warmup_updates": 1}
    train(options)
    reports = run_state(tmp_path / "m.checkpoint")["valid_reports"]
    gains = [1 - later["ppl_reply"] / earlier["ppl_reply"] for earlier, later in pairwise(reports)]
    assert min(gains[:-1]) > 0.02 >= gains[-1]
    assert [r["lr"] for r in reports] == pytest.approx([0.01 * 0.5 ** r["total_epochs"] for r in reports])
    train(options)
    assert run_state(tmp_path / "m.checkpoint")["valid_reports"] == reports


def test_steps_after_the_last_validation_count(tiny, tmp_path):
    train(tiny["cem"], model_file=tmp_path / "m", num_epochs=1.5)
    assert run_state(tmp_path / "m")["epochs"] >= 1.5


@pytest.mark.parametrize(
    ("scheduler", "share"),
    [("none", 1), ("reduceonplateau", 1), ("fixed", 0.5), ("invsqrt", 7**-0.5), ("cosine", 0.5**0.5), ("linear", 0.5)],
)
def test_every_schedule_sets_its_rate_and_reloads(tiny, scheduler, share, tmp_path):
    schedule = {"lr_scheduler": scheduler, "warmup_updates": 1, "lr_scheduler_patience": 1, "max_train_steps": 14}
    validation = {"validation_every_n_epochs": -1, "validation_every_n_steps": 7, "skip_generation": True}
    train(tiny["cem"], optimizer="adam", model_file=tmp_path / "m", **schedule, **validation)
    halfway, last = run_state(tmp_path / "m.checkpoint")["valid_reports"]
    assert (last if scheduler == "fixed" else halfway)["lr"] == pytest.approx(0.01 * share, rel=0.1)
    assert evaluate(model_file=tmp_path / "m")["dist1"] > 0
    assert str(tmp_path) not in (tmp_path / "m.opt").read_text()


def test_evaluation_scores_whole_labels_and_leaves_the_face_counts(trained, kind):
    agent = agent_for(model_file=trained[kind], label_truncate=2)
    message = task_messages(agent)[0]
    agent.observe(message)
    assert agent.act()["metrics"]["ppl"]._denom == agent.responder.count_tokens(message["eval_labels"][0]) + 1
    assert agent.criterion.counts.sum() > 0
    assert agent.criterion.counts.equal(model_file.read_tensors(trained[kind], "face.")["counts"])


def test_leftover_files_change_nothing(tiny, tmp_path):
    (tmp_path / "a.dict").write_text("stale\t9\n")
    (tmp_path / "a.opt").write_text('{"model": "cem", "ffn_size": 99, "n_decoder_layers": 3}')
    (tmp_path / "a.trainstats").write_text('{"best_valid": 0.1, "parl')
    for name in "ab":
        train(tiny["cem"], num_epochs=1, model_file=tmp_path / name)
    assert same_tensors(model_file.read_tensors(tmp_path / "a"), model_file.read_tensors(tmp_path / "b"))


def test_another_runs_files_and_a_mistyped_start_are_refused(tiny, trained, kind, tmp_path):
    with pytest.raises(InputError, match=r"--learningrate was 0\.01, and is now 0\.5"):
        train(tiny[kind], model_file=trained[kind], learningrate=0.5)
    with pytest.raises(InputError, match="--init-model typo does not exist"):
        train(tiny[kind], init_model="typo")
    with filelock.FileLock(tmp_path / "m.lock"), pytest.raises(InputError, match="Another process"):
        train(tiny[kind], model_file=tmp_path / "m")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("code ran from a model file",)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:20], lambda _: b"", lambda _: pickle.dumps(Trap())])
def test_a_cut_off_or_foreign_file_gets_a_clear_error(trained, kind, damage, tmp_path):
    (tmp_path / "m").write_bytes(damage(Path(trained[kind]).read_bytes()))
    with pytest.raises(InputError, match="cut off or is not a parlai-cem model"):
        evaluate(model=kind, model_file=tmp_path / "m")


def test_a_newer_format_asks_for_an_upgrade(trained, monkeypatch):
    monkeypatch.setattr(model_file, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="Upgrade parlai-cem"):
        evaluate(model_file=trained["cem"])


def test_a_full_disk_leaves_the_last_good_files(tiny, kind, tmp_path, monkeypatch):
    def fail_on_weights(descriptor):
        if os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    options = {**tiny[kind], "model_file": tmp_path / "m"}
    train(options, num_epochs=1)
    saved = {name: (tmp_path / name).read_bytes() for name in ("m", "m.opt", "m.checkpoint")}
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_on_weights)
        with pytest.raises(InputError, match="No space left"):
            train(options, num_epochs=2)
    assert saved == {name: (tmp_path / name).read_bytes() for name in saved}
    assert not list(tmp_path.glob("*.partial"))


def train_until_killed(options, started):
    torch.set_num_threads(1)
    loop = loop_for(options)
    started.set()
    loop.train()


def test_twenty_kills_lose_nothing(tiny, kind, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["parlai_cem.parlai_glue.coral", "parlai_cem.parlai_glue.cem", "transformers.models.llama.modeling_llama"]
    )
    path, random = tmp_path / "m", Random(0)
    # Saving at every step makes it likely that a kill lands in a save.
    options = {
        **tiny[kind],
        "model_file": str(path),
        "validation_every_n_steps": 1,
        "validation_patience": -1,
        "eval_batchsize": 4,
    }
    options |= {"datapath": str(tmp_path), "loglevel": "error"}
    best, steps = float("inf"), 0
    for _ in range(20):
        started = context.Event()
        process = context.Process(target=train_until_killed, args=({**options, "num_epochs": 1000}, started))
        process.start()
        assert started.wait(120)
        time.sleep(random.uniform(0, 0.6))
        assert process.is_alive()
        process.kill()
        process.join()
        if path.exists():
            assert run_state(path)["best_valid"] <= best
            best = run_state(path)["best_valid"]
        if Path(f"{path}.checkpoint").exists():
            assert run_state(f"{path}.checkpoint")["_train_steps"] >= steps
            steps = run_state(f"{path}.checkpoint")["_train_steps"]
    report = train(options, num_epochs=1000, max_train_steps=steps + 3)
    assert run_state(f"{path}.checkpoint")["_train_steps"] == steps + 3
    assert float(report["ppl" if kind == "coral" else "ppl_reply"]) <= best * (1 + 1e-6)


def test_a_step_is_an_update(tiny, tmp_path):
    train(tiny["coral"], batchsize=1, max_train_steps=4, model_file=tmp_path / "m")
    assert model_file.read_tensors(tmp_path / "m.checkpoint")["optimizer.0.step"] == 4


def test_runs_stay_out_of_site_packages_unless_they_are_there_already(tmp_path, monkeypatch):
    monkeypatch.setattr(run_files, "user_data_dir", lambda name: tmp_path / "user")
    opt = {"model": "cem", "parlai_home": str(tmp_path), "datapath": str(tmp_path / "data")}
    run = Path(run_files.default_model_file(opt)).relative_to(tmp_path / "user")
    (tmp_path / "data" / run).parent.mkdir(parents=True)
    assert run_files.default_model_file(opt) == str(tmp_path / "data" / run)


@pytest.mark.parametrize("damage", [b"", b'{"model": "ce', b"\x80\x04junk"])
def test_a_damaged_opt_file_is_written_again(trained, damage, tmp_path):
    path = shutil.copy(trained["cem"], tmp_path / "m")
    (tmp_path / "m.opt").write_bytes(damage)
    assert evaluate(model_file=path)["ppl"] == evaluate(model_file=trained["cem"])["ppl"]
