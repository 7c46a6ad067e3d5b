"""The cross-modal transformer of MulT (Tsai et al., ACL 2019), around any attention layer."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from mmbench.ops.dropout import Dropout
from mmbench.ops.sequences import sinusoid_positions


class CrossmodalBlock(nn.Module):
    """Pre-norm attention and feed-forward layers. One norm serves the query and every context."""

    def __init__(self, attention: nn.Module, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.attention, self.dropout = attention, Dropout(dropout)
        self.norm_attention, self.norm_ffn = nn.LayerNorm(width), nn.LayerNorm(width)
        self.ffn_in, self.ffn_out = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        for layer in (self.ffn_in, self.ffn_out):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, contexts: Sequence[Tensor | None], **masks: Tensor | None) -> Tensor:
        """A context of None stands for `x` itself. `masks` go to the attention layer."""
        query = self.norm_attention(x)
        normed = [query if context is None else self.norm_attention(context) for context in contexts]
        x = x + self.dropout(self.attention(query, normed, **masks))
        return x + self.dropout(self.ffn_out(self.dropout(self.ffn_in(self.norm_ffn(x)).relu())))


class CrossmodalStack(nn.Module):
    """Blocks that update the query stream, and that all read the same contexts."""

    def __init__(
        self, attention: Callable[[], nn.Module], width: int, layers: int, dropout: float, input_dropout: float
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(CrossmodalBlock(attention(), width, dropout) for _ in range(layers))
        self.input_dropout, self.norm = Dropout(input_dropout), nn.LayerNorm(width)

    def forward(self, x: Tensor, contexts: Sequence[Tensor | None], **masks: Tensor | None) -> Tensor:
        x = self._with_positions(x)
        contexts = [None if context is None else self._with_positions(context) for context in contexts]
        for block in self.blocks:
            x = block(x, contexts, **masks)
        return self.norm(x)

    def _with_positions(self, stream: Tensor) -> Tensor:
        _, steps, width = stream.shape
        return self.input_dropout(stream * width**0.5 + sinusoid_positions(steps, width, stream.device))


class ResidualHead(nn.Module):
    """W_3 (h + W_2 relu(W_1 h))."""

    def __init__(self, width: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.branch = nn.Sequential(nn.Linear(width, width), nn.ReLU(), Dropout(dropout), nn.Linear(width, width))
        self.out = nn.Linear(width, outputs)

    def forward(self, summary: Tensor) -> Tensor:
        return self.out(summary + self.branch(summary))
