"""The multi-branch picture encoders. Each takes a trunk's states to (B, H, D) vectors, and to patch states.

Both variants are one encoder here: class tokens are several queries with one MLP, and parallel MLPs one query with
several. A tower's own layers are used where they are, so they train or stay frozen with the tower.
"""

import copy

import torch
from torch import Tensor, nn

from mmbench import AttentionTop, ClassTokenTop, UsageError

_USUAL_DEVIATION = 0.02


def branch_copies(weight: Tensor, count: int, noise: float | None) -> nn.Parameter:
    """`count` copies with some noise, since equal branches would get equal gradients. None draws them afresh."""
    weight = weight.detach().float().cpu()
    spread = weight.std() * torch.randn(count, *weight.shape)
    return nn.Parameter(spread if noise is None else weight + spread * noise * (count > 1))


class Queries(nn.Module):
    """Copies of a pretrained vector whose natural size is `unit`, kept at the size of ordinary weights.

    Their noise and their learning are then in proportion to their effect, whatever scale the backbone stored them at.
    """

    start: Tensor
    factor: Tensor

    def __init__(self, vector: Tensor, unit: float, count: int, noise: float) -> None:
        super().__init__()
        self.register_buffer("factor", torch.tensor(unit / _USUAL_DEVIATION))
        self.register_buffer("start", vector.detach().float().cpu().clone())
        self.offsets = nn.Parameter(torch.randn(count, len(vector)) * _USUAL_DEVIATION * noise * (count > 1))

    def forward(self) -> Tensor:
        return self.start + self.factor * self.offsets


class ParallelLinear(nn.Module):
    """A linear layer for each branch: (B, 1 or H, L, in) to (B, H, L, out)."""

    def __init__(self, layer: nn.Linear, count: int, noise: float | None) -> None:
        super().__init__()
        self.weight = branch_copies(layer.weight, count, noise)
        self.bias = nn.Parameter(layer.bias.detach().float().cpu().repeat(count))  # flat, so that decay spares it

    def forward(self, hidden: Tensor) -> Tensor:
        streams = hidden.expand(-1, len(self.weight), -1, -1).unbind(dim=1)
        biases = self.bias.chunk(len(self.weight))
        return torch.stack(list(map(nn.functional.linear, streams, self.weight, biases, strict=True)), dim=1)

    def write(self, layer: nn.Linear, branch: int) -> None:
        layer.weight.copy_(self.weight[branch])
        layer.bias.copy_(self.bias.chunk(len(self.weight))[branch])


class ClassTokenEncoder(nn.Module):
    """For CLIP's kind of tower. A class token sees itself and the patches, and the patches see everything."""

    def __init__(
        self, top: ClassTokenTop, width: int, tokens: int, streams: int, forked: int, noise: float | None
    ) -> None:
        super().__init__()
        self.top = top
        if noise is None or top.class_vector is None or top.class_position is None:
            # The sum of a vector and a position code, each from N(0, 1 / width).
            self.tokens = nn.Parameter(torch.randn(tokens, width) * (2 / width) ** 0.5)
        else:
            self.tokens = branch_copies(top.class_vector + top.class_position(), tokens, noise)
        self.parallel = nn.ModuleList(
            ParallelLinear(block.contract, streams, noise) for block in top.blocks[len(top.blocks) - forked :]
        )

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        top, count, pictures = self.top, len(self.tokens), patches.shape[0]
        dtype = top.blocks[0].contract.weight.dtype  # a frozen tower may be in half precision
        states = top.enter(torch.cat([self.tokens.expand(pictures, -1, -1), patches], dim=1).to(dtype))[:, None]
        mask = None
        if count > 1:
            mask = states.new_zeros(states.shape[2], states.shape[2])
            mask[:count, :count] = torch.where(torch.eye(count, device=mask.device) > 0, 0, -torch.inf)
        layers = [block.contract for block in top.blocks[: len(top.blocks) - len(self.parallel)]] + list(self.parallel)
        for block, contract in zip(top.blocks, layers, strict=True):
            before = states  # (B, streams, L, w); there is one stream until the first parallel layer
            states = block.attend(states.flatten(0, 1), mask).unflatten(0, states.shape[:2])
            if block is top.blocks[-1]:  # nothing reads the patches after this
                states = states[:, :, :count]
            states = states + contract(block.expand(states))
        return top.leave(states.flatten(1, 2)), before[:, :, count:].mean(dim=1)

    def write(self, branch: int) -> None:
        top = self.top
        if top.class_vector is None or top.class_position is None:
            raise UsageError("This backbone is no transformers model. Use --format torch.")
        if len(self.tokens) > 1:
            raise UsageError(
                "The patches attend to several class tokens, and a plain CLIP has room for one. Use --format torch."
            )
        top.class_vector.copy_(self.tokens[0] - top.class_position())
        for block, layer in zip(reversed(top.blocks), reversed(self.parallel), strict=False):
            assert isinstance(layer, ParallelLinear)
            layer.write(block.contract, branch)


class QueryEncoder(nn.Module):
    """For SigLIP's kind of tower: its own copy of the pooling head, which always trains."""

    def __init__(self, top: AttentionTop, queries: int, streams: int, noise: float | None) -> None:
        super().__init__()
        self.top = top
        self.attention = copy.deepcopy(top.attention).float().requires_grad_()
        self.expand = copy.deepcopy(top.expand).float().requires_grad_()
        # SigLIP's learned query is almost zero, and its bias does the work. So the size is taken after that layer.
        to_query, bias = self.attention.in_proj_weight.chunk(3)[0], self.attention.in_proj_bias.chunk(3)[0]
        query = top.query.detach().float().flatten()
        unit = ((to_query @ query + bias).norm() / to_query.norm()).item()
        self.queries = Queries(
            query * (noise is not None or queries == 1), unit, queries, 1 if noise is None else noise
        )
        self.contract = ParallelLinear(top.contract, streams, noise)

    def forward(self, states: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self._attend(states)[:, None]  # (B, 1, queries, w)
        return (pooled + self.contract(self.expand(pooled))).flatten(1, 2), states

    def write(self, branch: int) -> None:
        top = self.top
        top.attention.load_state_dict(self.attention.state_dict())
        top.expand.load_state_dict(self.expand.state_dict())
        top.query.copy_(self.queries()[branch % len(self.queries.offsets)])
        self.contract.write(top.contract, branch % len(self.contract.weight))

    def _attend(self, states: Tensor) -> Tensor:
        """The queries are the same for every picture, so the key and value maps are applied on their side.

        That spares mapping every patch. The key's bias adds the same to all of a query's scores, and drops out.
        """
        attention, heads = self.attention, self.attention.num_heads
        to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, (3, heads, -1))  # each (heads, d, w)
        query_bias, _, value_bias = attention.in_proj_bias.unflatten(0, (3, heads, -1))
        queries = self.queries() @ to_query.mT + query_bias[:, None]  # (heads, queries, d)
        probes = (queries * queries.shape[2] ** -0.5 @ to_key).flatten(0, 1)
        means = (states @ probes.T).softmax(dim=1).mT @ states  # (B, heads x queries, w)
        each_head = (each.contiguous() for each in means.chunk(heads, dim=1))
        values = map(nn.functional.linear, each_head, to_value, value_bias, strict=True)
        return attention.out_proj(torch.cat(list(values), dim=2))
