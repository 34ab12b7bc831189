"""Resolves a model name to an exact revision, and loads its config, tokenizer and weights."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from harness.engines.devices import check_device
from harness.engines.memory import free_memory
from harness.engines.options import redact_message
from harness.errors import InputError, first_line

_MODEL_FILES = {".bin", ".jinja", ".json", ".model", ".safetensors", ".txt"}
_OVERFLOW_IN_FLOAT16 = {"gemma2", "gemma3", "gemma3_text", "glm4"}  # vLLM refuses these too
_WEIGHTS_SHARE = 0.8  # of a GPU's free memory; the rest is for the prefix and the batches


@dataclass(frozen=True)
class Model:
    """One exact version of a model. `fingerprint` identifies it in cache keys."""

    location: str  # a hub id or a folder
    revision: str | None
    fingerprint: str
    trusted: bool = False  # whether code shipped with the model may run (`trust_remote_code`)


def resolve_model(name: str) -> Model:
    """Resolve a folder, a hub id or `id@revision`. A cached model needs no network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if not (folder / "config.json").is_file():
            raise InputError(f"{name} has no config.json. Give a folder from save_pretrained.")
        # Hashing gigabytes of weights would slow every run. Any write changes a size or a time.
        files = [
            (path.name, path.stat())
            for path in sorted(folder.iterdir())
            if path.suffix in _MODEL_FILES
        ]
        stamps = [(file, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in files]
        return Model(str(folder), None, hashlib.sha256(repr(stamps).encode()).hexdigest())

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    with _explain_load_errors(name):
        config = try_to_load_from_cache(repository, "config.json", revision=revision or None)
        if not isinstance(config, str):
            config = hf_hub_download(repository, "config.json", revision=revision or None)
    commit = Path(config).parent.name
    return Model(repository, commit, f"{repository}@{commit}")


def read_model_json(model: Model, name: str) -> Any:
    """Parse one of a model's JSON files, or return None if the model has no such file."""
    with _explain_load_errors(model.location):
        path = _hub_file(model, name) if model.revision else Path(model.location, name)
        return json.loads(path.read_bytes()) if path and path.is_file() else None


@cache
def _hub_file(model: Model, name: str) -> Path | None:
    """The local cache also remembers which files are absent, so only a first call needs the Hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    if cached := try_to_load_from_cache(model.location, name, revision=model.revision):
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(model.location, name, revision=model.revision))
    except EntryNotFoundError as error:
        # A mirror's plain 404 arrives as the cause. Without any answer, the file may still exist.
        responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
        if any(each is not None and each.status_code == HTTPStatus.NOT_FOUND for each in responses):
            return None
        raise


@cache
def load_config(model: Model) -> Any:
    """Load a model's config, and raise an error unless it is a causal language model."""
    config = _load("AutoConfig", model)
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING

    # BERT-like models also have a causal class, but their checkpoints name another architecture.
    causal = any(
        re.search("CausalLM|LMHead|ConditionalGen", name)
        for name in config.architectures or ["CausalLM"]
    )
    uses_remote_code = model.trusted and "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not uses_remote_code and (type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or not causal):
        raise InputError(
            f"{model.location} is not a causal language model. Choose another --model."
        )
    return config


@cache
def load_tokenizer(model: Model) -> Any:
    return _load("AutoTokenizer", model)


def overflows_in_float16(model: Model) -> bool:
    return _load("AutoConfig", model).model_type in _OVERFLOW_IN_FLOAT16


def load_weights(model: Model, dtype: str, device: str) -> Any:
    check_device(device)
    free_memory()  # the previous model may be uncollected garbage that still fills the device
    device_map = _device_map(model, dtype) if device == "cuda" else {"": device}
    return _load_whole("AutoModelForCausalLM", model, dtype=dtype, device_map=device_map)


def _device_map(model: Model, dtype: str) -> dict[str, str] | str:
    """Prefer the first GPU that holds the whole model, as a split model uses one GPU at a time."""
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        empty = AutoModelForCausalLM.from_config(
            deepcopy(load_config(model)), trust_remote_code=model.trusted
        )
    size = empty.num_parameters() * getattr(torch, dtype).itemsize
    for gpu in range(torch.cuda.device_count()):
        free, _ = torch.cuda.mem_get_info(gpu)
        if size < _WEIGHTS_SHARE * free:
            return {"": f"cuda:{gpu}"}
    return "auto"


def load_encoder(model: Model, device: str) -> Any:
    check_device(device)
    return _load_whole("AutoModel", model, dtype="float32", device_map={"": device})


@cache
def encoder_length(model: Model, option: str) -> int:
    """Return the maximum input length, in tokens, of the BERT-like model that `option` names."""
    config = _load("AutoConfig", model)
    from transformers import MODEL_FOR_MASKED_LM_MAPPING

    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder:
        raise InputError(f"{model.location} is not a BERT-like model. Choose another {option}.")
    limit = load_tokenizer(model).model_max_length
    return int(min(limit, getattr(config, "max_position_embeddings", limit)))


@cache
def encoder_width(model: Model) -> int:
    """Return the number of dimensions of a BERT-like model's hidden states."""
    return int(_load("AutoConfig", model).hidden_size)


def _load_whole(loader: str, model: Model, **options: Any) -> Any:
    """Load a model, and raise an error if its checkpoint lacks any weights that are used."""
    with _quiet():
        loaded, report = _load(loader, model, output_loading_info=True, **options)
    # transformers initialises missing weights randomly. BERT's pooler is never used here.
    if missing := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
        raise InputError(f"{model.location} lacks {len(missing)} weights, such as {min(missing)}.")
    return loaded


def context_length(model: Model) -> int | None:
    return getattr(load_config(model).get_text_config(), "max_position_embeddings", None)


def _load(loader: str, model: Model, **options: Any) -> Any:
    import transformers

    with _explain_load_errors(model.location):
        return getattr(transformers, loader).from_pretrained(
            model.location, revision=model.revision, trust_remote_code=model.trusted, **options
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the loading bars and warnings, since a run loads a model for every fine-tuning.

    Downloads keep their own progress bars.
    """
    from transformers.utils import logging

    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)
        logging.set_verbosity(verbosity)


@contextmanager
def _explain_load_errors(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            raise InputError(
                f"{name} is a gated model. Accept its licence at https://huggingface.co/{name},"
                " then log in with `hf auth login` or set HF_TOKEN."
            ) from None
        if "trust_remote_code" in str(error):
            raise InputError(
                f"{name} ships its own code. Read it; if you trust it, add"
                " --engine trust_remote_code=true."
            ) from None
        if re.search("offloaded to|on the CPU or the disk|CPU or disk device", str(error)):
            raise InputError(
                f"The GPU has too little memory for {name}. Use a smaller model, or more GPUs."
            ) from None
        raise InputError(
            f"Cannot load the model {name}: {redact_message(first_line(error), {})} A model is a"
            " folder or a hub id; for a private or gated one, log in with `hf auth login`."
        ) from None
