"""Everything beside its options and data that a system's result depends on."""

import inspect
from importlib import metadata
from pathlib import Path
from typing import Any

from parlai.core.build_data import modelzoo_path
from parlai.core.loader import load_agent_module
from parlai.core.opt import Opt
from parlai.core.params import get_model_name

from parlai_cem.data.files import digest
from parlai_cem.storage import model_file

_LIBRARIES = ("parlai", "torch", "transformers", "nltk")
_PACKAGE = Path(__file__).parents[1]


def provenance(opt: Opt, model: str | None) -> list[Any]:
    """Digests of the code, the model's files, the commonsense source and any other file that is named."""
    model = modelzoo_path(opt["datapath"], model)
    saved = model_file.read_header(model)["options"] if model and model_file.is_ours(model) else {}
    named = [value for name, value in {**saved, **opt["override"]}.items() if name not in ("datapath", "model_file")]
    paths = [Path(value) for value in named if isinstance(value, str) and value not in ("", ".")]
    files = [
        *(file for file in sorted(_PACKAGE.rglob("*.py")) if file.parent.name not in ("evaluation", "server")),
        *sorted(_PACKAGE.rglob("comet_*.safetensors")),
        *sorted(Path(inspect.getfile(load_agent_module(get_model_name(opt)))).parent.glob("*.py")),
        *(Path(f"{model}{suffix}") for suffix in ("", ".opt", ".dict") if model),
        *(file for path in paths for file in (sorted(path.iterdir()) if (path / "config.json").exists() else [path])),
    ]
    return [*map(metadata.version, _LIBRARIES), *(digest(file) for file in files if file.is_file())]
