"""What `parlai-cem compare` is asked to do, from a YAML file or the command line."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import read_yaml
from parlai_cem.storage import model_file

Options = dict[str, Any]
WHOLE_FILE = {"valid": "0,1,0", "test": "0,0,1"}  # as --dialogue-split


@dataclass
class System:
    name: str
    options: Options = field(default_factory=dict)  # for eval_model
    train: Options | None = None  # for train_model, if the system is to be trained first
    replies: Path | None = None
    release: Path | None = None  # where to save a half-precision copy, which is then the one scored


@dataclass
class Recipe:
    systems: list[System]
    data: Options = field(default_factory=dict)  # the task, the split and the teacher's options


def system_from_argument(argument: str) -> System:
    """`[NAME=]WHAT`: a zoo name, a model file, a file of replies, an endpoint, or a ParlAI agent."""
    name, _, what = argument.partition("=") if "=" in argument and not Path(argument).exists() else ("", "", argument)
    path = Path(what)
    if what.startswith(("http://", "https://")):
        return System(name or urlsplit(what).netloc.rpartition("@")[2], {"model": "cem", "engine_url": what})
    if model_file.is_ours(path):
        return System(name or what, {"model": model_file.read_header(path)["kind"], "model_file": what})
    if what.startswith("zoo:") or Path(f"{what}.opt").exists():
        return System(name or what, {"model_file": what})
    if path.is_file():
        return System(name or path.stem, replies=path)
    return System(name or what, {"model": what})


def read_recipe(path: Path) -> Recipe:
    content = _mapping(read_yaml(path), f"{path}", allowed=("data", "train", "options", "systems"))
    shared = {part: _mapping(content.get(part), f"{path}: {part}") for part in ("data", "train", "options")}
    systems = []
    for name, entry in _mapping(content.get("systems"), f"{path}: systems").items():
        where = f"{path}: {name}"
        entry = _mapping(entry, where, allowed=("train", "options", "replies", "release"))
        system = System(str(name), shared["options"] | _mapping(entry.get("options"), where))
        if "train" in entry:
            system.train = shared["train"] | _mapping(entry["train"], where)
        system.replies, system.release = (
            path.parent / entry[k] if k in entry else None for k in ("replies", "release")
        )
        if not (system.train or system.replies or {"model", "model_file"} & set(system.options)):
            raise InputError(f"{where} needs `train`, `replies`, or a model or model_file in `options`.")
        systems.append(system)
    return Recipe(systems, shared["data"])


def _mapping(value: Any, where: str, allowed: tuple[str, ...] = ()) -> Options:
    if not isinstance(value, dict | None):
        raise InputError(f"{where} must hold `name: value` pairs.")
    if allowed and (unknown := set(value or ()) - set(allowed)):
        raise InputError(f"{where}: unknown key '{unknown.pop()}'. The keys are {', '.join(allowed)}.")
    return dict(value or {})
