"""Puts shipped models where ParlAI looks for `zoo:` names."""

from pathlib import Path

from parlai_cem import model_file
from parlai_cem.agent.saving import write_companions
from parlai_cem.errors import InputError
from parlai_cem.files import write_whole


def install(name: str, datapath: str) -> None:
    """Comparing contents refreshes the copy after an upgrade, and mends a damaged one."""
    source, copy = model_file.shipped(name), Path(datapath, "models", name)
    if copy.is_dir():
        raise InputError(f"zoo:{name} belongs at {copy}, but a folder is there. Move it, or use another --datapath.")
    weights = source.read_bytes()
    has_files = all(Path(f"{copy}{suffix}").exists() for suffix in ("", ".opt", ".dict"))
    if has_files and copy.read_bytes() == weights:
        return
    if copy.exists() and _was_trained_here(copy):
        raise InputError(f"zoo:{name} belongs at {copy}, but a model that you trained is there. Move its files.")
    write_companions(copy, model_file.read_header(source))
    write_whole(copy, weights)


def _was_trained_here(path: Path) -> bool:
    try:
        return "run" in model_file.read_header(path)
    except InputError:
        return False
