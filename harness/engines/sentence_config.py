"""Reads how a sentence-transformers model turns a text into one vector."""

from dataclasses import dataclass
from typing import Any

from harness.engines.models import Model, read_model_json
from harness.errors import InputError

_MODULES = ("Transformer", "Pooling", "Normalize")
_POOLINGS = ("mean", "cls")
# Older models have a flag for each kind of pooling.
_POOLING_FLAGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


@dataclass(frozen=True)
class SentenceConfig:
    """The defaults are those of sentence-transformers for a plain BERT-like model."""

    pooling: str = "mean"
    normalize: bool = False
    max_length: int | None = None  # In tokens. With None, the tokenizer's limit applies.
    lower_case: bool = False
    prompt: str = ""  # It is put before every text.


def load_sentence_config(model: Model) -> SentenceConfig:
    """Raise an InputError for a model whose own vectors cannot be reproduced."""
    modules = read_model_json(model, "modules.json")
    if not modules:
        return SentenceConfig()
    folders = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if unknown := folders.keys() - _MODULES:
        raise _unsupported(model, f"a {min(unknown)} module")

    pooling = read_model_json(model, f"{folders.get('Pooling', '1_Pooling')}/config.json")
    if not pooling:
        raise InputError(f"{model.location} lacks its pooling's config.json. Copy it again.")
    text_config = read_model_json(model, "sentence_bert_config.json") or {}
    library_config = read_model_json(model, "config_sentence_transformers.json") or {}
    prompts = library_config.get("prompts") or {}
    prompt = prompts.get(library_config.get("default_prompt_name"), "")
    if prompt and not pooling.get("include_prompt", True):
        raise _unsupported(model, "a pooling that leaves out its prompt")
    return SentenceConfig(
        pooling=_pooling_mode(model, pooling),
        normalize="Normalize" in folders,
        max_length=text_config.get("max_seq_length"),
        lower_case=bool(text_config.get("do_lower_case")),
        prompt=prompt,
    )


def _pooling_mode(model: Model, pooling: dict[str, Any]) -> str:
    flags = [name for name, is_on in pooling.items() if name.startswith("pooling_mode_") and is_on]
    flagged = " and ".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)
    mode: str = pooling.get("pooling_mode") or flagged or "mean"
    if mode not in _POOLINGS:
        raise _unsupported(model, f"the pooling '{mode}'")
    return mode


def _unsupported(model: Model, feature: str) -> InputError:
    return InputError(
        f"{model.location} has {feature}, which is not supported. Choose a sentence encoder that"
        " only takes the mean of its tokens or the first token."
    )
