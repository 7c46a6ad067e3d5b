"""The upper part of a picture tower, laid open for methods that pool in a way of their own.

A tower's *trunk* is what no such method changes, so its states can be cached. The *top* takes them to a vector.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

Layer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Block:
    """A pre-norm transformer block: `x = attend(x, mask)`, and then `x + contract(expand(x))`."""

    attend: Callable[[Tensor, Tensor | None], Tensor]  # with its residual; the mask is (L, L) and is added to scores
    expand: Layer  # the norm, the MLP's first layer and its activation
    contract: nn.Linear


@dataclass(frozen=True)
class ClassTokenTop:
    """As in CLIP: `leave(blocks(enter([class token, patches]))[:, 0])`. The trunk only embeds the patches."""

    class_vector: nn.Parameter | None  # None if the tower was built without a class token
    class_position: Callable[[], Tensor] | None
    enter: Layer
    blocks: Sequence[Block]
    leave: Layer  # the final norm and projection


@dataclass(frozen=True)
class AttentionTop:
    """As in SigLIP: `x = attention(query, states, states)`, and then `x + contract(expand(x))`."""

    query: nn.Parameter
    attention: nn.MultiheadAttention
    expand: nn.Sequential
    contract: nn.Linear


Top = ClassTokenTop | AttentionTop
