"""Stand-ins for what a test machine lacks: GPUs, and a vLLM that fails on demand."""

import json
import sys
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

FIRST, SECOND = "cpu:0", "cpu:1"

_VLLM = """
import json, os
from pathlib import Path
from types import SimpleNamespace as Record

HERE = Path(__file__).parent


class SamplingParams(Record):
    logprob_token_ids = None


ModelRegistry = Record(get_supported_archs=lambda: ["LlamaForCausalLM"])


class LLM:
    def __init__(self, **arguments):
        self.arguments = arguments
        with (HERE / "starts").open("a") as starts:
            print(json.dumps(arguments), file=starts)
        self.fail_if_told("start")
        self.llm_engine = Record(model_config=Record(max_model_len=4096))

    def generate(self, prompts, parameters, use_tqdm):
        self.fail_if_told("score")
        return list(map(self.answer, prompts, parameters))

    def answer(self, prompt, parameters):
        total = sum(prompt["prompt_token_ids"])
        found = {t: Record(logprob=-(total * t % 997) / 100) for t in parameters.logprob_token_ids}
        return Record(outputs=[Record(logprobs=[found])])

    def fail_if_told(self, step):
        if (order := HERE / step).exists():
            how = order.read_text()
            order.unlink()
            if how == "die":
                os._exit(1)
            raise RuntimeError(f"Cannot {step} with {self.arguments}")
"""


class FakeVllm:
    """An importable `vllm`. It logs each start's arguments, and scores by a sum of the tokens."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "vllm.py").write_text(_VLLM)
        (folder / "starts").touch()

    @property
    def starts(self):
        return [json.loads(line) for line in (self.folder / "starts").read_text().splitlines()]

    def fail_once(self, step, how="raise"):
        """`step` is "start" or "score". It raises an error that quotes its arguments, or dies."""
        (self.folder / step).write_text(how)


@pytest.fixture
def fake_vllm(tmp_path, monkeypatch):
    fake = FakeVllm(Path(tmp_path, "fake-vllm"))
    monkeypatch.syspath_prepend(fake.folder)
    monkeypatch.delitem(sys.modules, "vllm", raising=False)
    yield fake
    sys.modules.pop("vllm", None)


class TwoDevices(TorchFunctionMode):
    """Makes `cpu:1` a device of its own, which as between two GPUs no operation may mix with."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        result = function(*args, **kwargs)
        if name == "__get__" and function.__self__ is torch.Tensor.device:
            return torch.device(SECOND if on_second(args[0]) else FIRST)
        if name in ("to", "cpu"):
            return self._moved(result, name, args, kwargs)
        if name in ("copy_", "__set__", "_has_compatible_shallow_copy_type"):
            return result
        if name.startswith("_foreach"):  # torch itself groups their lists by device
            return result
        given = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        places = {on_second(tensor) for tensor in given if tensor.ndim}
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if device := kwargs.get("device"):
            places = {str(device) == SECOND}
        if True in places:
            for tensor in tree_leaves(result):
                if isinstance(tensor, torch.Tensor):
                    tensor.untyped_storage().on_second = True
        return result

    def _moved(self, result, name, args, kwargs):
        named = [own for own in (*args, *kwargs.values()) if isinstance(own, str | torch.device)]
        to_second = str(named[0]) == SECOND if named else name == "to" and on_second(args[0])
        if to_second != on_second(result):
            result = result.clone()
            result.untyped_storage().on_second = to_second
        return result


def on_second(tensor):
    return getattr(tensor.untyped_storage(), "on_second", False)


def split_in_two(model):
    """As device_map="auto" places a LLaMA of two layers, with accelerate's own hooks."""
    from accelerate import dispatch_model

    places = dict.fromkeys(["model.embed_tokens", "model.layers.0"], FIRST)
    places |= dict.fromkeys(["model.layers.1", "model.norm", "model.rotary_emb", "lm_head"], SECOND)
    return dispatch_model(model, places, main_device=FIRST)
