"""Faster CPU inference through oneDNN matrix products with prepacked weights."""

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.pytorch_utils import Conv1D

from harness.engines.kernels import AttentionResult

_TYPICAL_ROWS = 512
_SCORES_AT_ONCE = 1 << 20  # few enough to stay in the CPU cache between the two products
_KEY_BLOCK = 32
_SHIFT = 60.0
_LARGEST_EXACT = 1e-3  # below this, sigmoid(x) is exp(x) to within bfloat16's rounding


def supports(dtype: torch.dtype) -> bool:
    """Return whether oneDNN can multiply matrices of this dtype on this CPU."""
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32


def keep_freed_memory() -> None:
    """Stop glibc from returning activation memory to the system after every operation.

    glibc keeps freed blocks up to the size of the largest one freed so far, at most 32 MB, so this
    allocates and frees one such block. Without it, page faults can halve the speed of a matrix
    product.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return packed


def _product(
    rows: Tensor, packed: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, packed, bias, activation, [], "")
    return result


class PackedLinear(nn.Module):
    """An inference-only linear layer whose weight is prepacked for oneDNN."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = _pack(weight.detach())
        self.bias = None if bias is None else bias.detach().to(weight.dtype)
        self.activation = "none"

    def forward(self, rows: Tensor) -> Tensor:
        return _product(rows.to(self.packed.dtype), self.packed, self.bias, self.activation)


def pack_weights(decoder: nn.Module) -> None:
    """Replace every linear layer with a prepacked one, and fuse SiLU into the gate projection."""
    for parent in [module for module in decoder.modules() if any(module.children())]:
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child.weight, child.bias))
            elif type(child) is Conv1D:
                setattr(parent, name, PackedLinear(child.weight.T, child.bias))
        gate = getattr(parent, "gate_proj", None)
        activation = getattr(parent, "act_fn", None)
        if isinstance(gate, PackedLinear) and type(activation) is type(ACT2FN["silu"]):
            gate.activation = "swish"
            parent.act_fn = nn.Identity()


class PackedPrefix:
    """Attends to a long prefix in bfloat16 with two products, twice as fast as the flash kernel.

    oneDNN can apply a sigmoid to a product while it is still in float32, and far below zero the
    sigmoid equals the exponential. An extra query column therefore subtracts `_SHIFT` and the
    query's log-sum-exp over its own row, so the first product yields unnormalised softmax weights
    directly. A key that underflows has less than e^-27 of the weight of the row's own tokens.
    """

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        _, heads, tokens, width = keys.shape
        self.length = tokens + -tokens % _KEY_BLOCK
        widened = keys.new_zeros(heads, self.length, width + 2)
        widened[:, :tokens, :width] = keys[0]
        widened[:, :, width] = 1
        widened[:, tokens:, width + 1] = -1e4  # a second column gives the padding no weight
        padded = nn.functional.pad(values[0].mT, (0, self.length - tokens))
        self.keys = list(map(_pack, widened))
        self.values = list(map(_pack, padded))

    def attend(self, query: Tensor, scale: float, row_logsumexp: Tensor) -> AttentionResult | None:
        """Attend to the prefix. Return None if a score is too high for the sigmoid trick."""
        _, heads, count, width = query.shape
        shifted = query.new_ones(heads, count, width + 2, dtype=torch.bfloat16)
        torch.mul(query[0], scale, out=shifted[..., :width])
        shifted[..., width] = -_SHIFT - row_logsumexp[0]
        blocks = -(-count * self.length // _SCORES_AT_ONCE)
        outputs, sums = [], []
        for queries, keys, values in zip(shifted, self.keys, self.values, strict=True):
            for block in queries.chunk(blocks):
                weights = _product(block, keys, activation="sigmoid")
                outputs.append(_product(weights, values))
                sums.append(weights.sum(-1))
        total = torch.cat(sums).view(1, heads, count).float().clamp_(min=1e-37)
        if not total.max() < _LARGEST_EXACT:
            return None
        output = torch.cat(outputs).view(1, heads, count, -1).float().div_(total.unsqueeze(-1))
        return output, total.log_() - shifted[..., width]
