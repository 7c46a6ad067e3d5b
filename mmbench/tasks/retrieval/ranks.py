"""Ranks, by counting the candidates that score at least as well as the true one. Ties count against the model."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from mmbench.errors import MMBenchError

# Small enough that a CPU reads each chunk from memory once and counts in its cache.
_CHUNK_SCORES = {"cpu": 1 << 18}
_LARGE_CHUNK = 1 << 26


class Ranks(NamedTuple):
    """`optimistic` counts only strictly better candidates, so it is lower exactly where there is a tie."""

    rank: Tensor
    optimistic: Tensor


class RetrievalRanks(Metric):
    """The ranks of both directions, from blocks of rows of a (Q, N) matrix in which row q belongs to `owners[q]`.

    torchmetrics' own `RetrievalRecall` will not do: it ignores scores of 0 or less, and every volume score is.
    """

    full_state_update = False
    row_counts: Tensor
    column_counts: Tensor

    def __init__(self, true_scores: Tensor, owners: Tensor, columns: int) -> None:
        super().__init__(sync_on_compute=False)
        self.true_scores, self.owners = true_scores, owners
        # A column is as good as the best of its own rows.
        self.best = true_scores.new_full((columns,), -torch.inf).scatter_reduce(0, owners, true_scores, "amax")
        # How many scores are (at least as high, higher). float64 counts exactly.
        exact = torch.float64 if true_scores.device.type != "mps" else torch.float32
        self.add_state("row_counts", true_scores.new_zeros(2, len(owners), dtype=exact), dist_reduce_fx="sum")
        self.add_state("column_counts", true_scores.new_zeros(2, columns, dtype=exact), dist_reduce_fx="sum")

    def update(self, block: Tensor, start: int = 0) -> None:
        step = max(1, _CHUNK_SCORES.get(block.device.type, _LARGE_CHUNK) // block.shape[1])
        # Flags as floats: comparing into them and summing them is vectorised, which summing bools is not.
        buffer = block.new_empty(min(step, len(block)), block.shape[1])
        highest = block.new_zeros(())
        for first in range(0, len(block), step):
            chunk = block[first : first + step]
            rows, flags = slice(start + first, start + first + len(chunk)), buffer[: len(chunk)]
            highest = torch.maximum(highest, chunk.amax())  # carries a NaN along
            for index, compare in enumerate((torch.ge, torch.gt)):
                self.row_counts[index, rows] = compare(chunk, self.true_scores[rows, None], out=flags).sum(dim=1)
                self.column_counts[index] += compare(chunk, self.best, out=flags).sum(dim=0)
        require_numbers(highest)

    def compute(self) -> tuple[Ranks, Ranks]:
        own_at_best = self.owners[self.true_scores == self.best[self.owners]].bincount(minlength=len(self.best))
        rows, columns = self.row_counts.long(), self.column_counts.long()
        # A row's count includes its true column, which is the 1 that a rank starts from.
        return Ranks(rows[0], 1 + rows[1]), Ranks(1 + columns[0] - own_at_best, 1 + columns[1])


def rank_matrix(scores: Tensor, owners: Tensor) -> tuple[Ranks, Ranks]:
    """Each row's rank of its own column, and each column's rank of its best own row."""
    metric = RetrievalRanks(scores.gather(1, owners[:, None])[:, 0], owners, scores.shape[1])
    metric.update(scores)
    by_row, by_column = metric.compute()
    return Ranks(*(ranks.reshape(-1) for ranks in by_row)), Ranks(*(ranks.reshape(-1) for ranks in by_column))


def shortlist(scores: Tensor, row_labels: Tensor, column_labels: Tensor, depth: int) -> Tensor:
    """The columns of each row's `depth` best scores. A true column, one with the row's label, loses any tie."""
    step = max(1, (1 << 22) // scores.shape[1])
    picks = []
    for block, labels in zip(scores.split(step), row_labels.split(step), strict=True):
        just_below = block.nextafter(block.new_tensor(-torch.inf))
        block = torch.where(labels[:, None] == column_labels, just_below, block)
        picks.append(block.topk(min(depth, scores.shape[1]), dim=1).indices)
    return torch.cat(picks)


def reranked(first_stage: Ranks, new_scores: Tensor, is_true: Tensor) -> Ranks:
    """Ranks after ordering each shortlist by `new_scores`. A true candidate outside it keeps its rank."""
    best = new_scores.masked_fill(~is_true, -torch.inf).amax(dim=1, keepdim=True)
    listed = is_true.any(dim=1)
    counts = ((new_scores >= best) & ~is_true).sum(dim=1), (new_scores > best).sum(dim=1)
    return Ranks(*(torch.where(listed, 1 + count, old) for count, old in zip(counts, first_stage, strict=True)))


def require_numbers(scores: Tensor) -> None:
    if scores.isnan().any():
        raise MMBenchError("The method gave NaN scores, which have no rank. Nothing was stored for this run.")
