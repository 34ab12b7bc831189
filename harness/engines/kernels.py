"""Attention kernels that also return the log-sum-exp, so that results can be merged exactly."""

import torch
from torch import Tensor

# The output has shape (batch, heads, queries, width), and its log-sum-exp (batch, heads, queries).
AttentionResult = tuple[Tensor, Tensor]

_SCORES_AT_ONCE = 1 << 24  # 64 MB; all the scores for a long prefix would take gigabytes


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    *,
    bias: Tensor | None = None,
    causal: bool = False,
) -> AttentionResult:
    """Compute attention with the kernel for the query's device."""
    kernel = _KERNELS.get(query.device.type, portable_attention)
    return kernel(query, key, value, scale, bias, causal)


def merge(first: AttentionResult, second: AttentionResult) -> Tensor:
    """Combine attention over two sets of keys into attention over both, in float32."""
    second_weight = torch.sigmoid(second[1] - first[1]).unsqueeze(-1)
    return torch.lerp(first[0].float(), second[0].float(), second_weight)


def cpu_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> AttentionResult:
    output, logsumexp = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, is_causal=causal, attn_mask=bias, scale=scale
    )
    return output, logsumexp


def cuda_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> AttentionResult:
    if bias is None and query.dtype != torch.float32 and _has_flash(query.device):
        output, logsumexp, *_ = torch.ops.aten._scaled_dot_product_flash_attention(
            query, key, value, is_causal=causal, scale=scale
        )
        return output, logsumexp
    if bias is not None:
        bias = bias.expand(*query.shape[:3], -1)
    output, logsumexp, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, is_causal=causal, scale=scale
    )
    return output, logsumexp[..., : query.shape[2]]  # the kernel pads it to a multiple of 32


def portable_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> AttentionResult:
    """Compute attention on devices whose fused kernels return no log-sum-exp, like Apple GPUs."""
    batch, heads, queries, _ = query.shape
    keys = key.float().mT
    values = value.float()
    step = max(1, _SCORES_AT_ONCE // (batch * heads * key.shape[2]))
    outputs, logsumexps = [], []
    for start in range(0, queries, step):
        block = slice(start, start + step)
        scores = (query[:, :, block].float() * scale) @ keys
        if causal:
            scores += scores.new_full(scores.shape[-2:], -torch.inf).triu(start + 1)
        elif bias is not None:
            scores += bias[:, :, block]
        outputs.append(scores.softmax(-1) @ values)
        logsumexps.append(scores.logsumexp(-1))
    return torch.cat(outputs, 2), torch.cat(logsumexps, 2)


def _has_flash(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8


_KERNELS = {"cpu": cpu_attention, "cuda": cuda_attention}
