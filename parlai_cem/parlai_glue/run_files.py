"""Which files belong to a training run, and whether those on disk are this run's."""

import json
from pathlib import Path
from typing import Any

from parlai.core.build_data import modelzoo_path
from parlai.core.opt import Opt
from platformdirs import user_data_dir

from parlai_cem.chat.listener import ChatOptions
from parlai_cem.data.errors import InputError
from parlai_cem.data.files import digest, key_for
from parlai_cem.models.options import Options, flag
from parlai_cem.models.trainable import Origin
from parlai_cem.storage import model_file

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
        "eval_batchsize",
        "half_weights",
        "dict_lower",
        "engine_timeout",
    ),
    *ChatOptions.names(),
    *Options.names("decoding"),
}
_CONTENTS = "(file "
_LOGGERS = ("tensorboard_", "wandb_", "clearml_")
# A run may be given more of these and go on.
_BUDGET = {"num_epochs", "max_train_steps", "max_train_time", "validation_patience"}


def run_options(opt: Opt) -> dict[str, Any]:
    """The options that make a run what it is, as JSON gives them back."""
    options = {name: value for name, value in opt.items() if name not in _INCIDENTAL and not name.startswith(_LOGGERS)}
    for name, value in options.items():
        is_input_file = name.endswith(("_file", "_datapath")) or name == "init_model"
        if is_input_file and value and Path(value).is_file():
            options[name] = _contents(value)
    return json.loads(json.dumps(options))


def default_model_file(opt: Opt) -> str:
    """ParlAI's own data folder is inside site-packages, where a run would die with the environment."""
    run = Path("models", "runs", f"{opt['model']}-{key_for(run_options(opt))}".replace(":", "-"), "model")
    is_parlais_own = Path(opt["datapath"]) == Path(opt["parlai_home"], "data")
    is_moved = is_parlais_own and not Path(opt["datapath"], run).parent.exists()
    return str(Path(user_data_dir("parlai-cem") if is_moved else opt["datapath"], run))


def trained_on(model: str, data: str) -> bool:
    """Whether the model file's run read the file `data`, as far as it records."""
    options = model_file.read_header(model).get("run", {}).get("options", {})
    return options.get("dialogue_file") == _contents(data)


def _contents(path: str) -> str:
    return f"{_CONTENTS}{digest(path)[:12]})"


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
            if name not in _BUDGET and _differs(name, value, options.get(name, value))
        ]
        if changed:
            raise InputError(
                f"{file} belongs to another run: {'; '.join(changed)}. "
                "Repeat its options to resume it, or choose another --model-file."
            )
        runs[file] = run
    return runs


def origin_of(opt: Opt, kind: str, is_trainer: bool) -> Origin:
    """The file that an agent starts from: its own latest if there is one, and otherwise the initial model."""
    own = modelzoo_path(opt.get("datapath"), opt.get("model_file"))
    for path in [own + suffix for suffix in [".checkpoint"] * is_trainer + [""] if own]:
        if Path(path).exists():
            return Origin(path, model_file.read_header(path, kind))
    if not (path := modelzoo_path(opt.get("datapath"), opt.get("init_model"))):
        return Origin()
    if not Path(path).is_file():
        raise InputError(f"--init-model {opt['init_model']} does not exist. To resume a run without it, add its -mf.")
    return Origin(path, model_file.read_header(path, kind), is_own=not is_trainer)


def _differs(name: str, before: Any, now: Any) -> bool:
    """A run no longer needs its initial model, which may be gone, or be a zoo name that a release has refilled."""
    if name == "init_model" and before and now and before.startswith(_CONTENTS) != now.startswith(_CONTENTS):
        return False
    return before != now
