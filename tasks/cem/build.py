"""Finds or downloads EmpatheticDialogues."""

from pathlib import Path

import requests
from parlai.core.opt import Opt
from parlai.tasks.empathetic_dialogues import build as official

from parlai_cem.data.errors import InputError
from parlai_cem.data.files import digest

ARCHIVE_URL = "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz"
_TIMEOUT_SECONDS = 4


def split_file(opt: Opt, split: str) -> Path:
    root = Path(opt["datapath"], "empatheticdialogues")
    path = root / "empatheticdialogues" / f"{split}.csv"
    archive = official.RESOURCES[0]
    # ParlAI removes the archive once it is unpacked, so one that remains means unpacking was cut short.
    if path.exists() and ((root / ".built").exists() or not (root / archive.file_name).exists()):
        return path
    try:
        if (root / archive.file_name).exists() and digest(root / archive.file_name) != archive.hashcode:
            (root / archive.file_name).unlink()  # ParlAI never replaces a download that was cut short.
        if not (root / archive.file_name).exists():
            # ParlAI retries for most of a minute before it gives up.
            requests.head(archive.url, timeout=_TIMEOUT_SECONDS, allow_redirects=True).raise_for_status()
        (root / ".built").unlink(missing_ok=True)
        official.build(opt)
    except (OSError, RuntimeError, AssertionError) as error:
        raise InputError(
            f"EmpatheticDialogues is not in {root}, and fetching it failed ({type(error).__name__}). "
            f"Get {ARCHIVE_URL} and unpack it there, so that {path} exists. "
            "To try training without it, use -t cem:sample."
        ) from error
    return path
