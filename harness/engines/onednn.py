"""CPU speed: oneDNN matrix products whose right-hand sides are laid out once."""

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN
from transformers.pytorch_utils import Conv1D

from harness.engines.kernels import Attended

_TYPICAL_ROWS = 512
_SCORES_AT_ONCE = 1 << 20  # few enough to stay in the cache between the two products
_KEY_BLOCK = 32
_SHIFT = 60.0
_LARGEST_EXACT = 1e-3  # below this, sigmoid(x) is exp(x) to within bfloat16's rounding


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32


def keep_freed_memory() -> None:
    """Stop glibc from handing activations back to the system after every operation.

    It keeps blocks up to the size of the largest one freed so far, at most 32 MB. Without this,
    page faults can halve the speed of a product.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def _pack(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _TYPICAL_ROWS)
    return packed


def _product(
    rows: Tensor, packed: Tensor, bias: Tensor | None = None, then: str = "none"
) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, packed, bias, then, [], "")
    return result


class PackedLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = _pack(weight.detach())
        self.bias = None if bias is None else bias.detach().to(weight.dtype)
        self.activation = "none"

    def forward(self, rows: Tensor) -> Tensor:
        return _product(rows.to(self.packed.dtype), self.packed, self.bias, self.activation)


def pack_weights(decoder: nn.Module) -> None:
    """Swap every linear layer for a prepacked one, and fold SiLU into the gate before it."""
    for parent in [module for module in decoder.modules() if any(module.children())]:
        for name, child in list(parent.named_children()):
            if type(child) is nn.Linear:
                setattr(parent, name, PackedLinear(child.weight, child.bias))
            elif type(child) is Conv1D:
                setattr(parent, name, PackedLinear(child.weight.T, child.bias))
        gate, activation = getattr(parent, "gate_proj", None), getattr(parent, "act_fn", None)
        if isinstance(gate, PackedLinear) and type(activation) is type(ACT2FN["silu"]):
            gate.activation, parent.act_fn = "swish", nn.Identity()


class PackedPrefix:
    """bfloat16 attention to a long prefix as two products, at twice the flash kernel's speed.

    oneDNN can apply a sigmoid to a product while it is still in float32, and far below zero a
    sigmoid is an exponential. So one more column of the queries subtracts each query's own
    log-sum-exp and a further `_SHIFT`, and the first product yields softmax weights directly.
    Keys that underflow weigh under e^-27 of the row's own tokens.
    """

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        _, heads, tokens, width = keys.shape
        self.length = tokens + -tokens % _KEY_BLOCK
        widened = keys.new_zeros(heads, self.length, width + 2)
        widened[:, :tokens, :width] = keys[0]
        widened[:, :, width] = 1
        widened[:, tokens:, width + 1] = -1e4  # a second column gives the padding no weight
        padded = nn.functional.pad(values[0].mT, (0, self.length - tokens))
        self.keys, self.values = list(map(_pack, widened)), list(map(_pack, padded))

    def attend(self, query: Tensor, scale: float, own_total: Tensor) -> Attended | None:
        """None if a score is too far above the row's own for the sigmoid to be exact."""
        _, heads, count, width = query.shape
        shifted = query.new_ones(heads, count, width + 2, dtype=torch.bfloat16)
        torch.mul(query[0], scale, out=shifted[..., :width])
        shifted[..., width] = -_SHIFT - own_total[0]
        blocks = -(-count * self.length // _SCORES_AT_ONCE)
        outputs, sums = [], []
        for queries, keys, values in zip(shifted, self.keys, self.values, strict=True):
            for block in queries.chunk(blocks):
                weights = _product(block, keys, then="sigmoid")
                outputs.append(_product(weights, values))
                sums.append(weights.sum(-1))
        total = torch.cat(sums).view(1, heads, count).float().clamp_(min=1e-37)
        if not total.max() < _LARGEST_EXACT:
            return None
        output = torch.cat(outputs).view(1, heads, count, -1).float().div_(total.unsqueeze(-1))
        return output, total.log_() - shifted[..., width]
