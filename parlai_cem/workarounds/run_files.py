"""Which files belong to a training run, and whether those on disk are this run's."""

import json
from pathlib import Path
from typing import Any

from parlai.core.build_data import modelzoo_path
from parlai.core.opt import Opt

from parlai_cem import model_file
from parlai_cem.agent.options import DECODING_OPTIONS, flag
from parlai_cem.errors import InputError
from parlai_cem.files import digest, key_for

# These change neither the weights nor which of them are kept.
_INCIDENTAL = {
    *("model_file", "datapath", "download_path", "parlai_home", "starttime", "override", "init_opt", "train_loop"),
    *("allow_missing_init_opts", "loglevel", "verbose", "is_debug", "display_examples", "metrics", "save_format"),
    *("log_every_n_secs", "log_every_n_steps", "log_keep_fields", "world_logs", "final_extra_opt", "dict_class"),
    *("save_every_n_secs", "save_after_valid", "load_from_checkpoint", "short_final_eval", "skip_generation"),
    *(
        "gpu",
        "no_cuda",
        "rank",
        "port",
        "multiprocessing",
        "crisis_guard",
        "helplines",
        "eval_batchsize",
        "half_weights",
    ),
    *DECODING_OPTIONS,
}
_LOGGERS = ("tensorboard_", "wandb_", "clearml_")
# A run may be given more of these and go on.
_BUDGET = {"num_epochs", "max_train_steps", "max_train_time", "validation_patience"}
# Zoo models of earlier releases. A run that started from one must still resume under the same --init-model.
_REPLACED_ZOO_MODELS = {"(file e2e567b3e4d2)": "cem"}


def run_options(opt: Opt) -> dict[str, Any]:
    """The options that make a run what it is, as JSON gives them back."""
    options = {name: value for name, value in opt.items() if name not in _INCIDENTAL and not name.startswith(_LOGGERS)}
    for name, value in options.items():
        is_input_file = name.endswith(("_file", "_datapath")) or name == "init_model"
        if is_input_file and value and Path(value).is_file():
            options[name] = _content_label(value)
    return json.loads(json.dumps(options))


def default_model_file(opt: Opt) -> str:
    key = key_for(run_options(opt))
    return str(Path(opt["datapath"], "models", "runs", f"{opt['model']}-{key}", "model"))


def saved_runs(path: str, options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The loop's state in the best model and in the checkpoint, for those that exist."""
    runs = {}
    for file in (path, f"{path}.checkpoint"):
        if not Path(file).exists():
            continue
        run = model_file.read_header(file).get("run")
        if run is None:
            raise InputError(f"{file} is a finished model, which training would overwrite. Pass it as --init-model.")
        changed = [
            f"{flag(name)} was {value}, and is now {options[name]}"
            for name, value in run["options"].items()
            if name not in _BUDGET and options.get(name, value) not in (value, _successor(value))
        ]
        if changed:
            raise InputError(
                f"{file} belongs to another run: {'; '.join(changed)}. "
                "Repeat its options to resume it, or choose another --model-file."
            )
        runs[file] = run
    return runs


def initial_model(opt: Opt) -> str | None:
    path = modelzoo_path(opt["datapath"], opt.get("init_model"))
    if path and not Path(path).is_file():
        raise InputError(f"--init-model {opt['init_model']} does not exist.")
    return path


def weights_to_load(opt: Opt) -> tuple[str | None, bool]:
    """The file that an agent starts from, if any, and whether that file is its own run's."""
    if opt.get("resume_from"):
        return opt["resume_from"], True
    if opt.get("model_file") and Path(opt["model_file"]).exists():
        return opt["model_file"], True
    return initial_model(opt), False


def _content_label(path: str | Path) -> str:
    return f"(file {digest(path)[:12]})"


def _successor(value: Any) -> Any:
    name = _REPLACED_ZOO_MODELS.get(str(value))
    return _content_label(model_file.shipped(name)) if name else value
