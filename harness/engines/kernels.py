"""Attention that also returns its log-sum-exp, so that two halves can be merged exactly."""

import torch
from torch import Tensor

Attended = tuple[Tensor, Tensor]  # (batch, heads, queries, width) and (batch, heads, queries)

_SCORES_AT_ONCE = 1 << 24  # 64 MB, where all of a long prefix's scores would take gigabytes


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    *,
    bias: Tensor | None = None,
    causal: bool = False,
) -> Attended:
    kernel = _KERNELS.get(query.device.type, portable_attention)
    return kernel(query, key, value, scale, bias, causal)


def merge(first: Attended, second: Attended) -> Tensor:
    """The attention over the keys of both, in float32."""
    share = torch.sigmoid(second[1] - first[1]).unsqueeze(-1)
    return torch.lerp(first[0].float(), second[0].float(), share)


def cpu_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> Attended:
    output, total = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        query, key, value, is_causal=causal, attn_mask=bias, scale=scale
    )
    return output, total


def cuda_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> Attended:
    if bias is None and query.dtype != torch.float32 and _has_flash(query.device):
        output, total, *_ = torch.ops.aten._scaled_dot_product_flash_attention(
            query, key, value, is_causal=causal, scale=scale
        )
        return output, total
    if bias is not None:
        bias = bias.expand(*query.shape[:3], -1)
    output, total, *_ = torch.ops.aten._scaled_dot_product_efficient_attention(
        query, key, value, bias, True, is_causal=causal, scale=scale
    )
    return output, total[..., : query.shape[2]]  # the kernel pads it to a multiple of 32


def portable_attention(
    query: Tensor, key: Tensor, value: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> Attended:
    """For Apple GPUs and other devices, whose fused kernels keep the log-sum-exp to themselves."""
    batch, heads, queries, _ = query.shape
    keys = key.float().mT
    values = value.float()
    step = max(1, _SCORES_AT_ONCE // (batch * heads * key.shape[2]))
    outputs, totals = [], []
    for start in range(0, queries, step):
        block = slice(start, start + step)
        scores = (query[:, :, block].float() * scale) @ keys
        if causal:
            scores += scores.new_full(scores.shape[-2:], -torch.inf).triu(start + 1)
        elif bias is not None:
            scores += bias[:, :, block]
        outputs.append(scores.softmax(-1) @ values)
        totals.append(scores.logsumexp(-1))
    return torch.cat(outputs, 2), torch.cat(totals, 2)


def _has_flash(device: torch.device) -> bool:
    return device.type != "cuda" or torch.cuda.get_device_capability(device)[0] >= 8


_KERNELS = {"cpu": cpu_attention, "cuda": cuda_attention}
