"""The weights that come with the package."""

from pathlib import Path

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import write_whole
from parlai_cem.storage import model_file

NAMES = ("cem", "cem_small", "coral", "coral_large")
_SAME_FILE = {"cem": "cem_small"}


def shipped(name: str) -> Path:
    return Path(__file__).with_name("shipped") / f"{_SAME_FILE.get(name, name)}.safetensors"


def locate(model: str | Path) -> Path:
    """The file behind a zoo name or a path."""
    if (name := str(model).removeprefix("zoo:")) == str(model):
        return Path(model)
    if name not in NAMES:
        raise InputError(f"There is no {model}. The zoo has {', '.join(f'zoo:{name}' for name in NAMES)}.")
    return shipped(name)


def install(name: str, datapath: str) -> None:
    """Copies a model to where ParlAI looks. Comparing contents refreshes an old copy, and mends a damaged one."""
    source, copy = shipped(name), Path(datapath, "models", name)
    if copy.is_dir():
        raise InputError(f"zoo:{name} belongs at {copy}, but a folder is there. Move it, or use another --datapath.")
    weights = source.read_bytes()
    has_files = all(Path(f"{copy}{suffix}").exists() for suffix in ("", ".opt", ".dict"))
    if has_files and copy.read_bytes() == weights:
        return
    if model_file.is_ours(copy) and "run" in model_file.read_header(copy):
        raise InputError(f"zoo:{name} belongs at {copy}, but a model that you trained is there. Move its files.")
    model_file.write_companions(copy, model_file.read_header(source))
    write_whole(copy, weights)
