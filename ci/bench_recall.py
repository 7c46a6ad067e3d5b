"""All recalls of one score matrix, beside clip_benchmark. Usage: python ci/bench_recall.py [TEXTS] [ITEMS]"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from measuring import measure, verdict

CUTOFFS = (1, 5, 10)
BATCH_SIZE = 64  # clip_benchmark's default


def make_scores(texts: int, items: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    scores, owners = torch.randn(texts, items), torch.arange(texts) % items
    scores[torch.arange(texts), owners] += 3  # recalls far from both 0 and 100
    return scores, owners


def build_ours(texts: int, items: int) -> Callable[[], list[float]]:
    from mmbench.tasks.retrieval.ranks import rank_matrix

    scores, owners = make_scores(texts, items)
    return lambda: [float((side.rank <= k).float().mean()) for side in rank_matrix(scores, owners) for k in CUTOFFS]


def build_theirs(texts: int, items: int) -> Callable[[], list[float]]:
    from clip_benchmark.metrics.zeroshot_retrieval import batchify, recall_at_k

    scores, owners = make_scores(texts, items)

    def recalls() -> list[float]:
        positive = torch.zeros_like(scores, dtype=torch.bool)
        positive[torch.arange(texts), owners] = True
        return [
            float((batchify(recall_at_k, *side, BATCH_SIZE, "cpu", k=k) > 0).float().mean())
            for side in ((scores, positive), (scores.T, positive.T))
            for k in CUTOFFS
        ]

    return recalls


def main(texts: int = 25_000, items: int = 5000) -> bool:
    ours = measure(build_ours, texts, items, repeats=5)
    theirs = measure(build_theirs, texts, items, repeats=3)
    np.testing.assert_allclose(ours.result, theirs.result, atol=1e-4)
    print(f"{texts} x {items} scores, R@1, 5 and 10 in both directions, {torch.get_num_threads()} threads")
    print(f"  mmbench         {ours.seconds:6.3f} s  {ours.added_mb:6.0f} MB")
    print(f"  clip_benchmark  {theirs.seconds:6.3f} s  {theirs.added_mb:6.0f} MB")
    speed = theirs.seconds / ours.seconds
    fast = verdict(f"{speed:.0f}x faster (target 20x)", speed >= 20)
    return verdict(f"{ours.added_mb:.0f} MB added (target under 400)", ours.added_mb < 400) and fast


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
