"""The fast forward pass: the prefix runs once, and rows run unpadded, merged into a trie."""

from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor, nn

from harness.engines import attention, onednn
from harness.engines.attention import LayerPrefix, PackedBatch, UnsupportedModelError
from harness.engines.base import Ids, Prompt, common_length
from harness.engines.plain import Float32Head
from harness.engines.streams import count_streams, run_in_streams
from harness.engines.trie import Layout, Trie

_MIN_CHUNK_TOKENS = 32


def check_config(config: Any) -> None:
    """Reject model features that a check on a few short rows would not reveal."""
    window = getattr(config, "sliding_window", None)
    layer_types = set(getattr(config, "layer_types", None) or ())
    if layer_types - {"full_attention"}:
        raise UnsupportedModelError(f"it has {min(layer_types - {'full_attention'})} layers")
    if window and not layer_types and window < config.max_position_embeddings:
        raise UnsupportedModelError("it attends through a sliding window")
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "")
    if "dynamic" in rope or rope == "longrope":
        raise UnsupportedModelError("its rotary embedding depends on the prompt's length")


class _RMSNorm(nn.Module):
    """An RMSNorm with fewer passes over memory, and a single cast for all the layers it feeds."""

    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = stock.weight
        self.epsilon = stock.variance_epsilon
        self.dtype = dtype

    def forward(self, states: Tensor) -> Tensor:
        normed = nn.functional.rms_norm(
            states.float(), self.weight.shape, self.weight, self.epsilon
        )
        return normed.to(self.dtype)


class PackedForward:
    """Runs packed rows after a cached prefix. It modifies the layers of `model` in place."""

    def __init__(self, model: Any) -> None:
        self.decoder = model.base_model
        self.head = model.get_output_embeddings()
        self.device = model.device
        self.dtype = self.decoder.dtype
        on_cpu = self.device.type == "cpu"
        self.chunk_tokens = 320 if on_cpu else 4096
        self.streams = count_streams() if on_cpu else 1
        self._prefix_ids: Ids = ()
        self._prefix: list[LayerPrefix] = []
        if not isinstance(self.head, Float32Head):
            raise UnsupportedModelError("its head is not a linear layer")
        model.set_attn_implementation(attention.ATTENTION_NAME)
        if model.config._attn_implementation != attention.ATTENTION_NAME:
            raise UnsupportedModelError("its attention cannot be replaced")
        self._keep_residuals_in_float32()
        *_, last = getattr(self.decoder, "layers", [None])
        if hasattr(getattr(last, "mlp", None), "down_proj"):
            last.mlp = attention.OutputNodesOnly(last.mlp)
        if on_cpu and onednn.supports(self.dtype):
            onednn.pack_weights(self.decoder)

    def _keep_residuals_in_float32(self) -> None:
        """Run only the matrix products in half precision, so the residual stream stays accurate."""
        embedding = self.decoder.get_input_embeddings()
        embedding.register_forward_hook(lambda _module, _ids, states: states.float())
        for parameter in self.decoder.parameters():
            if parameter.ndim == 1:
                parameter.data = parameter.data.float()
        for layer in getattr(self.decoder, "layers", ()):
            for name, child in list(layer.named_children()):
                if type(child).__name__.endswith("RMSNorm") and hasattr(child, "variance_epsilon"):
                    setattr(layer, name, _RMSNorm(child, self.dtype))

    def sort_key(self, prompt: Prompt) -> int:
        return 0  # prompts arrive sorted by token, so rows that begin alike are already adjacent

    def cost(self, prompt: Prompt, previous: Prompt | None) -> int:
        """Return the number of tokens that a prompt adds to a batch, after `previous`."""
        shared = common_length(prompt.tail, previous.tail) if previous else 0
        return len(prompt.tail) - shared + sum(map(len, prompt.labels)) - 2

    def prepare(self, prefix: Ids) -> None:
        """Compute the KV cache of the prefix, unless it is cached already."""
        if prefix == self._prefix_ids:
            return
        self._prefix_ids = ()
        self._prefix = []
        chunks = self.streams * -(-len(prefix) // (self.chunk_tokens * self.streams))
        size = max(_MIN_CHUNK_TOKENS, -(-len(prefix) // max(1, chunks)))
        starts = range(0, len(prefix), size)
        # The chunks are pipelined: each passes on a layer's KV cache as soon as it is computed.
        kv_queues: list[SimpleQueue[LayerPrefix | None]] = [
            SimpleQueue() for _ in range(len(starts) + 1)
        ]
        kv_queues[0].put(None)

        @torch.inference_mode()
        def run(index: int) -> None:
            chain = Trie([prefix[starts[index] : starts[index] + size]])
            past = iter(kv_queues[index].get, None)
            try:
                self._forward(Layout(chain), starts[index], past, store_kv=kv_queues[index + 1].put)
            finally:
                kv_queues[index + 1].put(None)

        list(run_in_streams(run, range(len(starts)), self.streams))
        self._prefix = list(iter(kv_queues[-1].get, None))
        self._prefix_ids = prefix

    def states(self, contexts: Sequence[Ids]) -> Tensor:
        """Return the last hidden state of each context, following the prepared prefix."""
        trie = Trie(contexts)
        layout = Layout(trie)
        ends = [int(layout.positions[trie.last_node[context]]) for context in contexts]
        return self._forward(layout, len(self._prefix_ids), iter(self._prefix), ends)[ends]

    def log_probs(self, prompts: Sequence[Prompt]) -> Tensor:
        """Return each term's log-probability, up to a constant that cancels in the log-odds."""
        reads = [(prompt, read) for prompt in prompts for read in prompt.reads()]
        states = self.states([read.context for _, read in reads])
        logits: Tensor = self.head.pick(states, [read.token for _, read in reads])
        # Both labels start at the same position, whose softmax normaliser cancels in the log-odds.
        # Only their later tokens need one.
        later = [index for index, (prompt, read) in enumerate(reads) if read.context != prompt.tail]
        if later:
            logits[later] -= self.head(states[later]).logsumexp(-1)
        return logits

    def _forward(
        self,
        layout: Layout,
        start: int,
        past: Iterator[LayerPrefix],
        output_nodes: Sequence[int] = (),
        store_kv: Callable[[LayerPrefix], None] | None = None,
    ) -> Tensor:
        layers = self.decoder.config.num_hidden_layers
        batch = PackedBatch(layout, self.dtype, layers, sorted(set(output_nodes)), past, store_kv)
        half = self.dtype != torch.float32
        context_token = attention.current_batch.set(batch)
        try:
            with torch.autocast(self.device.type, self.dtype if half else None, enabled=half):
                output = self.decoder(
                    input_ids=torch.tensor(layout.tokens[None], device=self.device),
                    position_ids=torch.tensor(layout.depths[None] + start, device=self.device),
                    use_cache=False,
                )
        finally:
            attention.current_batch.reset(context_token)
        if batch.layer != batch.layers:
            raise UnsupportedModelError("not every layer is one attention layer")
        states: Tensor = output.last_hidden_state[0]
        return states
