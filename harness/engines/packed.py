"""The fast path: the prefix runs once, and rows run unpadded, merged by common beginnings."""

from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor, nn

from harness.engines import attention, onednn
from harness.engines.attention import LayerPrefix, Pack, UnsupportedModelError
from harness.engines.base import Ids, Prompt, common_length
from harness.engines.plain import Float32Head
from harness.engines.streams import count_streams, run_in_streams
from harness.engines.trie import Layout, Trie

_SHORTEST_CHUNK = 32


def check_config(config: Any) -> None:
    """Refuse what a few short rows would not reveal."""
    window = getattr(config, "sliding_window", None)
    kinds = set(getattr(config, "layer_types", None) or ())
    if kinds - {"full_attention"}:
        raise UnsupportedModelError(f"it has {min(kinds - {'full_attention'})} layers")
    if window and not kinds and window < config.max_position_embeddings:
        raise UnsupportedModelError("it attends through a sliding window")
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "")
    if "dynamic" in rope or rope == "longrope":
        raise UnsupportedModelError("its rotary embedding depends on the prompt's length")


class _RMSNorm(nn.Module):
    """Fewer passes over memory than the stock one, and one cast for all the layers it feeds."""

    def __init__(self, stock: Any, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.epsilon, self.dtype = stock.weight, stock.variance_epsilon, dtype

    def forward(self, states: Tensor) -> Tensor:
        normed = nn.functional.rms_norm(
            states.float(), self.weight.shape, self.weight, self.epsilon
        )
        return normed.to(self.dtype)


class PackedForward:
    """Takes over `model`, whose layers it changes in place."""

    def __init__(self, model: Any) -> None:
        self.decoder, self.head = model.base_model, model.get_output_embeddings()
        self.device, self.dtype = model.device, self.decoder.dtype
        self.chunk, self.streams = (
            (320, count_streams()) if self.device.type == "cpu" else (4096, 1)
        )
        self._prefix_ids: Ids = ()
        self._prefix: list[LayerPrefix] = []
        if not isinstance(self.head, Float32Head):
            raise UnsupportedModelError("its head is not a linear layer")
        model.set_attn_implementation(attention.NAME)
        if model.config._attn_implementation != attention.NAME:
            raise UnsupportedModelError("its attention cannot be replaced")
        self._keep_residuals_in_float32()
        *_, last = getattr(self.decoder, "layers", [None])
        if hasattr(getattr(last, "mlp", None), "down_proj"):
            last.mlp = attention.WantedNodesOnly(last.mlp)
        if self.device.type == "cpu" and onednn.supports(self.dtype):
            onednn.pack_weights(self.decoder)

    def _keep_residuals_in_float32(self) -> None:
        """Only the products run in half precision; the sums between layers lose nothing."""
        embedding = self.decoder.get_input_embeddings()
        embedding.register_forward_hook(lambda _module, _ids, states: states.float())
        for parameter in self.decoder.parameters():
            if parameter.ndim == 1:
                parameter.data = parameter.data.float()
        for layer in getattr(self.decoder, "layers", ()):
            for name, child in list(layer.named_children()):
                if type(child).__name__.endswith("RMSNorm") and hasattr(child, "variance_epsilon"):
                    setattr(layer, name, _RMSNorm(child, self.dtype))

    def order(self, prompt: Prompt) -> int:
        return 0  # the order of tokens already puts rows that begin alike side by side

    def cost(self, prompt: Prompt, previous: Prompt | None) -> int:
        shared = common_length(prompt.tail, previous.tail) if previous else 0
        return len(prompt.tail) - shared + sum(map(len, prompt.labels)) - 2

    def prepare(self, prefix: Ids) -> None:
        """Run the prefix and keep its keys and values, unless they are the ones kept already."""
        if prefix == self._prefix_ids:
            return
        self._prefix_ids, self._prefix = (), []
        chunks = self.streams * -(-len(prefix) // (self.chunk * self.streams))
        size = max(_SHORTEST_CHUNK, -(-len(prefix) // max(1, chunks)))
        starts = range(0, len(prefix), size)
        # A chunk hands each layer's keys on at once, so the next chunk runs just behind it.
        handed: list[SimpleQueue[LayerPrefix | None]] = [
            SimpleQueue() for _ in range(len(starts) + 1)
        ]
        handed[0].put(None)

        @torch.inference_mode()
        def run(at: int) -> None:
            chain, past = Trie([prefix[starts[at] : starts[at] + size]]), iter(handed[at].get, None)
            try:
                self._forward(Layout(chain), starts[at], past, keep=handed[at + 1].put)
            finally:
                handed[at + 1].put(None)

        list(run_in_streams(run, range(len(starts)), self.streams))
        self._prefix_ids, self._prefix = prefix, list(iter(handed[-1].get, None))

    def states(self, contexts: Sequence[Ids]) -> Tensor:
        """The last hidden state after the prepared prefix and each context."""
        trie = Trie(contexts)
        layout = Layout(trie)
        ends = [int(layout.places[trie.last_node[context]]) for context in contexts]
        return self._forward(layout, len(self._prefix_ids), iter(self._prefix), ends)[ends]

    def log_probs(self, prompts: Sequence[Prompt]) -> Tensor:
        reads = [(prompt, read) for prompt in prompts for read in prompt.reads()]
        states = self.states([read.context for _, read in reads])
        logits: Tensor = self.head.pick(states, [read.token for _, read in reads])
        # Both labels begin at one position, whose normaliser cancels in the log-odds.
        if later := [at for at, (prompt, read) in enumerate(reads) if read.context != prompt.tail]:
            logits[later] -= self.head(states[later]).logsumexp(-1)
        return logits

    def _forward(
        self,
        layout: Layout,
        start: int,
        past: Iterator[LayerPrefix],
        wanted: Sequence[int] = (),
        keep: Callable[[LayerPrefix], None] | None = None,
    ) -> Tensor:
        layers = self.decoder.config.num_hidden_layers
        pack = Pack(layout, self.dtype, layers, sorted(set(wanted)), past, keep)
        half = self.dtype != torch.float32
        before = attention.current.set(pack)
        try:
            with torch.autocast(self.device.type, self.dtype if half else None, enabled=half):
                output = self.decoder(
                    input_ids=torch.tensor(layout.tokens[None], device=self.device),
                    position_ids=torch.tensor(layout.depths[None] + start, device=self.device),
                    use_cache=False,
                )
        finally:
            attention.current.reset(before)
        if pack.layer != pack.layers:
            raise UnsupportedModelError("not every layer is one attention layer")
        states: Tensor = output.last_hidden_state[0]
        return states
