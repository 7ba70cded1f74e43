"""ParlAI's training loop, changed so that a kill at any moment loses nothing but the last few steps."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import filelock
from parlai.core.exceptions import StopTrainException
from parlai.core.opt import Opt
from parlai.scripts.train_model import TrainLoop, set_seed
from parlai.utils import logging
from parlai.utils.distributed import get_rank, is_distributed, is_primary_worker, sync_object

from parlai_cem.data.errors import InputError
from parlai_cem.nn.hardware import return_freed_memory
from parlai_cem.parlai_glue.run_files import default_model_file, run_options, saved_runs

_STATE = (
    "parleys",
    "_train_steps",
    "_last_valid_steps",
    "last_valid_epoch",
    "best_valid",
    "impatience",
    "valid_reports",
)
_METRIC_MODES = {
    **dict.fromkeys(("ppl_reply", "ppl_word", "emotion_loss", "face_loss"), "min"),
    "avg_bleu": "max",
}
_LEAST_GAIN_PER_EPOCH = 0.02
_MOST_IDLE_PARLEYS = 1000
_SCORED_WITHOUT_REPLIES = (
    "loss",
    "ppl",
    "ppl_reply",
    "ppl_word",
    "token_acc",
    "emotion_acc",
    "emotion_loss",
    "face_loss",
)


class SafeLoop(TrainLoop):
    best_valid: float | None
    impatience: int

    def __init__(self, opt: Opt) -> None:
        self._options = run_options(opt)
        path = opt["model_file"] = opt.get("model_file") or default_model_file(opt)
        runs = saved_runs(path, self._options)
        if runs and not opt["load_from_checkpoint"]:
            raise InputError(f"{path} already holds this run. Delete its files to start again.")
        self._lock = _claim(Path(path), is_new=not runs) if is_primary_worker() else None
        sync_object(None)
        print(f"Model file: {path}", flush=True)

        metric = opt["validation_metric"]
        opt["validation_metric_mode"] = opt["validation_metric_mode"] or _METRIC_MODES.get(metric.split("/")[-1])
        if "validation_cutoff" not in opt["override"] and metric in ("dist1", "dist2", "avg_bleu"):
            opt["validation_cutoff"] = float("inf")
        # The agent builds its dictionary and picks its file. ParlAI would reuse any that it found.
        opt.pop("dict_file", None)
        opt["load_from_checkpoint"] = False
        super().__init__(opt)

        self._validating = False
        if runs:
            run = runs[next(reversed(runs))]
            self._options["init_model"] = run["options"].get("init_model")
            for name in _STATE:
                setattr(self, name, run[name])
            self._preempted_epochs, self.train_time.total = run["epochs"], run["seconds"]
            # A kill between the two saves leaves a best model that is newer than the checkpoint.
            self.best_valid = runs[path]["best_valid"] if path in runs else None
            logging.info(f"Resuming from step {self._train_steps}.")
        self._total_epochs = self._preempted_epochs
        self._total_exs = round(self._total_epochs * self.world.num_examples())
        self._seconds = self.train_time.total
        self._check_has_data()

    def train(self) -> Any:
        try:
            reports = super().train()
        except KeyboardInterrupt:
            raise SystemExit("\nStopped. The same command resumes from the last checkpoint.") from None
        finally:
            if self._lock:
                self._lock.release()
        print(f"Model file: {self.opt['model_file']}")
        return reports

    def train_steps(self) -> Iterator[Any]:
        # Without the step in the seed, a resumed run would see its first batches again.
        set_seed(self.opt["seed"] + 1000 * self.parleys + get_rank())
        # ParlAI builds one more agent from these options for the final scores, and it must open the best model.
        self.opt["datatype"] = self.opt["override"]["datatype"] = "valid"
        self.agent.scheduler.set_progress(self._progress())
        if self._progress() >= 1 or 0 < self.opt["validation_patience"] <= self.impatience or self._has_levelled_off():
            self.world.parley = _stop_training
        else:
            self.world.parley = partial(self._parley_until_trained, self.world.parley)
        yield from super().train_steps()

    def _parley_until_trained(self, parley: Callable[[], None]) -> None:
        """An agent that waits for whole conversations may have none yet, and ParlAI would count that as a step."""
        trained = self.agent.batches_trained
        for _ in range(_MOST_IDLE_PARLEYS):
            parley()
            if self.agent.batches_trained > trained or is_distributed():
                return
        raise InputError(f"The task {self.opt['task']} gives no replies to train on.")

    def validate(self) -> bool:
        metric = self.opt["validation_metric"]
        self.agent.skip_generation = metric.split("/")[-1] in _SCORED_WITHOUT_REPLIES
        self._last_valid_steps, self.last_valid_epoch = self._train_steps, self._total_epochs
        self._validating = True
        should_stop = super().validate()
        self._validating = False
        self.saved = False  # ParlAI then calls `save_model` once training ends.
        self.save_model(".checkpoint")
        if not should_stop and self._has_levelled_off():
            logging.info(f"Stopping: {metric} gained less than {_LEAST_GAIN_PER_EPOCH:.0%} in the last epoch.")
            return True
        return should_stop

    def save_model(self, suffix: str | None = None) -> None:
        if suffix is None and not self._validating:
            # Training has ended. Its last steps replace the best model only if they beat it.
            if self._train_steps > self._last_valid_steps or self.best_valid is None:
                self.validate()
        elif is_primary_worker():
            state = {name: getattr(self, name) for name in _STATE}
            run = {**state, "options": self._options, "epochs": self._total_epochs, "seconds": self.train_time.time()}
            return_freed_memory()  # Saving needs room for two copies of the file.
            self.agent.save(self.opt["model_file"] + (suffix or ""), run)
        return_freed_memory()

    def _run_eval(self, *args: Any, **kwargs: Any) -> Any:
        gc.collect()  # By the final scoring, the trained agent is held only by its worlds' reference cycles.
        return_freed_memory()
        report = super()._run_eval(*args, **kwargs)
        metric = self.opt["validation_metric"]
        if self._validating and metric not in report:
            self.save_model(".checkpoint")
            raise InputError(
                f"--validation-metric {metric} is not reported. The metrics are: {', '.join(sorted(report))}."
            )
        return report

    def _get_time(self, world: Any) -> tuple[float, float, float, float]:
        times = super()._get_time(world)
        self._seconds = times[0]
        self.agent.scheduler.set_progress(self._progress())
        return times

    def _has_budget(self) -> bool:
        return min(self.max_num_epochs, self.max_train_steps, self.max_train_time) < float("inf")

    def _has_levelled_off(self) -> bool:
        """Ends a run with no budget. As its rate falls, tiny gains could keep renewing ParlAI's patience."""
        if self._has_budget() or self.opt["validation_patience"] <= 0 or self.best_valid is None:
            return False
        metric, sign = self.opt["validation_metric"], self.valid_optim
        earlier = [sign * r[metric] for r in self.valid_reports if self.last_valid_epoch - r["total_epochs"] >= 1]
        return bool(earlier) and sign * self.best_valid - max(earlier) <= _LEAST_GAIN_PER_EPOCH * abs(max(earlier))

    def _progress(self) -> float:
        if not self._has_budget():
            return 1 - 0.5 ** min(self._total_epochs, 20)
        return max(
            self._total_epochs / self.max_num_epochs,
            self._train_steps / self.max_train_steps,
            self._seconds / self.max_train_time,
        )

    def _check_has_data(self) -> None:
        if not self.world.num_examples():
            raise InputError(f"The task {self.opt['task']} has no training examples.")


def _claim(path: Path, is_new: bool) -> filelock.BaseFileLock:
    """Locks out a second run on the same files, and clears what a killed run left."""
    lock = filelock.FileLock(f"{path}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout as error:
        raise InputError(f"Another process is training {path}.") from error
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}.") from error
    # The loop's state is in the model files; `.trainstats` is only a report, and may be cut off.
    leftovers = [Path(f"{path}.trainstats"), *path.parent.glob(f"{path.name}.*.partial")]
    for leftover in [*leftovers, *([Path(f"{path}.opt")] if is_new else [])]:
        leftover.unlink(missing_ok=True)
    return lock


def _stop_training() -> None:
    raise StopTrainException("a run that has already finished")
