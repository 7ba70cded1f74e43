"""Pretrained models, from a folder or the Hugging Face hub."""

from pathlib import Path

from parlai_cem.data.errors import InputError

_TEXT_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
# In order of preference. Repositories often hold the same weights in several formats.
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]


def model_folder(name: str, revision: str | None = None) -> Path:
    """The folder that holds model `name`, downloaded if need be. A cached model needs no network."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    from huggingface_hub import snapshot_download

    failure: Exception | None = None
    for offline in (True, False):
        for weights in _WEIGHT_FILES:
            try:
                folder = Path(
                    snapshot_download(
                        name,
                        revision=revision,
                        allow_patterns=[*_TEXT_FILES, weights],
                        ignore_patterns=["*/*"],
                        local_files_only=offline,
                    )
                )
            except Exception as error:  # The hub's errors share no base class across its versions.
                failure = None if offline else error
                break
            if _is_complete(folder, weights):
                return folder
    cause = str(failure).strip().splitlines()[0] if failure else "it has no PyTorch weights"
    raise InputError(
        f"Can't load the model '{name}': it is not a folder, and huggingface.co did not give it ({cause}). "
        "Check the spelling and the connection. For a gated or private model, accept its terms on the hub and log in "
        "with `hf auth login`, or set HF_TOKEN."
    ) from failure


def converted_models(kind: str) -> Path:
    """Where models are kept once they are converted for an engine."""
    from huggingface_hub import cached_assets_path

    return cached_assets_path("parlai-cem", kind)


def _is_complete(folder: Path, weights: str) -> bool:
    """An interrupted download leaves a folder with some of its files."""
    parts = sorted(folder.glob(weights))
    expected = parts[0].stem.partition("-of-")[2] if parts else ""
    has_tokenizer = any(any(folder.glob(pattern)) for pattern in ("tokenizer.json", "vocab.*", "*.model"))
    return len(parts) == int(expected or 1) and has_tokenizer and (folder / "config.json").exists()
