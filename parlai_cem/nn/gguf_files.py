"""A Hugging Face Llama, and our adapters on it, as the files that llama.cpp reads."""

import json
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
import torch
from gguf import GGMLQuantizationType as Precision
from torch import Tensor, nn
from tqdm import tqdm

from parlai_cem.data.files import replacing
from parlai_cem.nn.adapters import LORA_SCALE

# How llama.cpp names the ways in which a tokenizer splits text into words.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_BLOCK = 32
_PROGRESS = "Converting the model, once"


def is_convertible(folder: Path) -> bool:
    if not (folder / "tokenizer.json").exists() or not any(folder.glob("model*.safetensors")):
        return False
    config, tokenizer = _read(folder, "config"), _read(folder, "tokenizer")
    is_plain = _rope(config).get("rope_type", "default") == "default" and not config.get("rope_scaling")
    return config["model_type"] == "llama" and is_plain and _splitter(tokenizer) is not None


def precision_of(weight: Tensor, four_bits: bool) -> Precision:
    if weight.dim() < 2 or weight.size(1) % _BLOCK:
        return Precision.F32
    return Precision.Q4_0 if four_bits else Precision.Q8_0


def round_weights(model: nn.Module) -> None:
    """Makes a model's weights what they are in a four-bit file."""

    def round_one(weight: Tensor) -> None:
        precision = precision_of(weight, four_bits=True)
        weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), precision), precision)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(round_one, [weight.data for weight in model.parameters()]))


def write_model(folder: Path, destination: Path, four_bits: bool, chat_template: str | None = None) -> None:
    """In eight bits, or in four. One tensor is held unquantised at a time."""
    config = _read(folder, "config")
    with replacing(destination) as partial:
        writer = gguf.GGUFWriter(partial, "llama")
        _add_shape(writer, config)
        _add_tokenizer(writer, _read(folder, "tokenizer"), config)
        if chat_template:
            writer.add_chat_template(chat_template)
        places = [(file, name) for file in sorted(folder.glob("model*.safetensors")) for name in _names_in(file)]
        tensors = ((name, _read_tensor(file, name)) for file, name in tqdm(places, _PROGRESS, delay=2, mininterval=1))
        for name, weight in _translated(tensors, config):
            precision = precision_of(weight, four_bits)
            writer.add_tensor(name, gguf.quantize(weight.numpy(), precision), raw_dtype=precision)
        _finish(writer)


def write_adapter(folder: Path, adapters: Mapping[str, Tensor], destination: Path) -> None:
    """`adapters` holds LAYER.lora_down and LAYER.lora_up for layers of the model in `folder`."""
    config = _read(folder, "config")
    with replacing(destination) as partial:
        writer = gguf.GGUFWriter(partial, "llama")
        writer.add_type(gguf.GGUFType.ADAPTER)
        writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
        for ours, theirs in ((".lora_down", ".lora_a"), (".lora_up", ".lora_b")):
            parts = ((name.replace(ours, ".weight"), x.float()) for name, x in adapters.items() if name.endswith(ours))
            for name, weight in _translated(parts, config, has_outputs=ours == ".lora_up"):
                writer.add_tensor(name + theirs, weight.numpy())  # Such short rows are slower in float16.
                rank = min(weight.shape)
        writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, LORA_SCALE * rank)
        _finish(writer)


def _translated(
    tensors: Iterable[tuple[str, Tensor]], config: dict[str, Any], has_outputs: bool = True
) -> Iterator[tuple[str, Tensor]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, weight in tensors:
        name = names.get_name(source, (".weight", ".bias"))
        if name and has_outputs and name.split(".")[-2] in ("attn_q", "attn_k"):
            # llama.cpp rotates neighbouring pairs of a head's outputs, and transformers its two halves.
            weight = weight.unflatten(0, (-1, 2, _head_size(config) // 2)).transpose(1, 2).flatten(0, 2)
        if name:
            yield name, weight


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_head_count_kv(config.get("num_key_value_heads", config["num_attention_heads"]))
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(_rope(config).get("rope_theta", 10_000)))


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {index: token for token, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_splitter(tokenizer)))
    writer.add_token_list([tokens.get(index, f"[PAD{index}]") for index in ids])
    writer.add_token_types([gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(int(np.ravel(config["eos_token_id"])[0]))
    writer.add_add_bos_token(False)


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    splitter = tokenizer["pre_tokenizer"] or {"type": None}
    return _SPLITTERS.get(tuple(step["type"] for step in splitter.get("pretokenizers", [splitter])))


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_parameters") or config  # where transformers 5 and 4 save it


def _head_size(config: dict[str, Any]) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _read(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / f"{name}.json").read_bytes())


def _names_in(file: Path) -> list[str]:
    with safetensors.safe_open(file, "pt") as opened:
        return list(opened.keys())


def _read_tensor(file: Path, name: str) -> Tensor:
    """A file that stayed open would count as memory, all of it."""
    with safetensors.safe_open(file, "pt") as opened:
        return opened.get_tensor(name).to(torch.float32, copy=True)


def _finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
