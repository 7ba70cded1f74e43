"""`parlai-cem export`: a model with its adapters merged, for other servers."""

import tempfile
from pathlib import Path

from parlai_cem.data.errors import InputError
from parlai_cem.models.lm.responder import LmResponder
from parlai_cem.models.loading import check_extension, responder_in
from parlai_cem.models.trainable import Origin
from parlai_cem.nn import gguf_files
from parlai_cem.storage import model_file, zoo


def export(model: str, folder: Path) -> str:
    path = str(zoo.locate(model))
    origin = Origin(path, model_file.read_header(path))
    check_extension(origin, None)
    kind = responder_in(origin.header)
    if not kind or not issubclass(kind, LmResponder):
        raise InputError(f"{model} is not built on a pretrained language model, so no other server can run it.")
    if folder.exists():
        raise InputError(f"{folder} exists. Move it, or choose another --output.")
    responder = kind(kind.OPTIONS.of({**origin.header["options"], "no_cuda": True}), origin)
    lm, tokenizer = responder.network.lm, responder.prompter.tokenizer
    if lm.config.model_type == "gpt2":  # Its own layers hold their weights transposed.
        for layer in lm.transformer.modules():
            if hasattr(layer, "in_features"):
                layer.weight.data = layer.weight.data.T.contiguous()
    lm.config.eos_token_id = lm.generation_config.eos_token_id = responder.end
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            written = Path(scratch, "model")
            lm.half().save_pretrained(written)
            tokenizer.save_pretrained(written)
            if has_gguf := gguf_files.is_convertible(written):
                gguf_files.write_model(written, written / "model.gguf", False, tokenizer.chat_template)
            written.rename(folder)
    except OSError as error:
        raise InputError(f"Can't write {folder}: {error.strerror}.") from error
    for_llama_cpp = f"llama-server -m {folder}/model.gguf" if has_gguf else "llama.cpp's convert_hf_to_gguf.py"
    return f"Wrote {folder}, for `vllm serve {folder}` or `{for_llama_cpp}`.\nIt has no crisis guard: use --engine-url."
