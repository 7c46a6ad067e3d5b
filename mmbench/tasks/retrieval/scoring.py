"""From a method's embeddings of one split to ranks, and from ranks to every metric."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmbench.backbones.features import Features
from mmbench.errors import MMBenchError
from mmbench.leaderboard.records import Scores
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.corpus import Split
from mmbench.tasks.retrieval.method import Items, RetrievalMethod
from mmbench.tasks.retrieval.ranks import Ranks, rank_matrix, require_numbers, reranked, shortlist

CUTOFFS = (1, 5, 10)
_BLOCK_PAIRS = 1 << 24


@dataclass(frozen=True)
class Ranking:
    """Ranks by example set: "texts" rank items, and "items" rank texts. Classification has only the second."""

    final: dict[str, Ranks]
    first_stage: dict[str, Ranks] | None  # if there was re-ranking
    winners: Tensor  # each query's best candidate in the first stage

    def mean_recall(self) -> float:
        return float(np.mean([_hits(ranks.rank, k).mean() for ranks in self.final.values() for k in CUTOFFS]))


def rank_split(
    method: RetrievalMethod,
    texts: Features,
    items: Items,
    split: Split,
    rerank: int,
    runtime: Runtime,
    outputs: dict[str, np.ndarray] | None = None,
) -> Ranking:
    """The scores behind the ranks are put into any `outputs`."""
    rows = range(len(split.texts)) if split.classification else [text for text, _ in split.pairs]
    text_rows = torch.tensor(rows, device=runtime.device)
    scores = score_matrix(method, texts, items, text_rows, runtime)

    def rescore(rows: Tensor, columns: Tensor) -> Tensor:
        # A pair that is on several shortlists, or whose text repeats, is scored once.
        distinct, places = (columns * len(texts) + text_rows[rows]).unique(return_inverse=True)
        pairs = torch.stack([distinct % len(texts), distinct // len(texts)], dim=1)
        first_stage = scores[torch.searchsorted(text_rows, pairs[:, 0].contiguous()), pairs[:, 1]]
        new = _rescore(method, texts, items, pairs, first_stage, runtime)[places]
        if outputs is not None:
            sparse = torch.full_like(scores, torch.nan, dtype=new.dtype).index_put_((rows, columns), new)
            outputs.update(reranked=sparse.cpu().numpy(), depth=np.array(rerank))
        return new

    if outputs is not None:
        outputs["scores"] = scores.cpu().numpy()
    return rank_scores(scores, split, rerank, rescore)


def rank_scores(scores: Tensor, split: Split, rerank: int, rescore: Callable[[Tensor, Tensor], Tensor]) -> Ranking:
    """`scores` has a row for each query or class. `rescore` gives new ones for some rows and columns."""
    pair_texts, pair_items = torch.tensor(split.pairs, device=scores.device).unbind(dim=1)
    text_rows, item_rows = (torch.arange(count, device=scores.device) for count in scores.shape)
    # A row and a column are a true pair if their labels are equal.
    if split.classification:
        text_labels, item_labels = text_rows, pair_texts[pair_items.argsort()]
        ranks = {"items": rank_matrix(scores.T.contiguous(), item_labels)[0]}
    else:
        text_labels, item_labels = pair_items, item_rows
        ranks = dict(zip(("texts", "items"), rank_matrix(scores, text_labels), strict=True))
    winners = scores.argmax(dim=0 if split.classification else 1)
    if not rerank:
        return Ranking(ranks, None, winners)

    cells = {}  # the (row, column) of each shortlisted score, one shortlist a line
    if "texts" in ranks:
        columns = shortlist(scores, text_labels, item_labels, rerank)
        cells["texts"] = text_rows[:, None].expand_as(columns), columns
    rows = shortlist(scores.T, item_labels, text_labels, rerank)
    cells["items"] = rows, item_rows[:, None].expand_as(rows)
    new_scores = rescore(*(torch.cat([pair[side].flatten() for pair in cells.values()]) for side in (0, 1)))
    final = {
        name: reranked(ranks[name], new.view(rows.shape), text_labels[rows] == item_labels[columns])
        for (name, (rows, columns)), new in zip(
            cells.items(), new_scores.split([rows.numel() for rows, _ in cells.values()]), strict=True
        )
    }
    return Ranking(final, ranks, winners)


def metrics(ranking: Ranking, directions: tuple[str, str]) -> dict[str, Scores]:
    """Every metric comes from the same ranks, so no two can disagree about a tie."""
    result = {}
    for suffix, stage in (("", ranking.final), ("_first_stage", ranking.first_stage or {})):
        for examples, (rank, _) in stage.items():
            prefix = metric_prefix(ranking, examples, directions)
            for k in CUTOFFS:
                result[f"{prefix}{k}{suffix}"] = Scores(examples, "rate", _hits(rank, k))
            if "texts" in stage:
                values = rank.cpu().double().numpy()
                result[f"{prefix[:-1]}medr{suffix}"] = Scores(examples, "median", values)
                result[f"{prefix[:-1]}meanr{suffix}"] = Scores(examples, "mean", values)
    return result


def metric_prefix(ranking: Ranking, examples: str, directions: tuple[str, str]) -> str:
    """`t2v_r`, `v2t_r`, or `top` in classification."""
    return f"{directions[examples == 'items']}_r" if "texts" in ranking.final else "top"


def _hits(rank: Tensor, cutoff: int) -> np.ndarray:
    return (rank <= cutoff).cpu().numpy() * 100.0


def score_matrix(method: RetrievalMethod, texts: Features, items: Items, text_rows: Tensor, runtime: Runtime) -> Tensor:
    """A row for each of the ascending `text_rows`. Equal texts are scored once, so they tie exactly."""
    scores, count = None, len(next(iter(items.values())))
    back: Tensor | slice = slice(None)
    if runtime.rebatch:
        order = torch.from_numpy(np.concatenate(runtime.passes(np.arange(count), count))).to(text_rows.device)
        items, back = {name: each[order] for name, each in items.items()}, order.argsort()
    step = runtime.rebatch or max(1, _BLOCK_PAIRS // count)
    for start in range(0, len(texts), step):
        some = texts[start : start + step]
        block = _checked(method.score(some, items), (len(some), count), "score")
        if scores is None:
            scores = block.new_empty(len(text_rows), count, device=text_rows.device)
        rows = slice(int((text_rows < start).sum()), int((text_rows < start + step).sum()))
        scores[rows] = block.to(text_rows.device)[text_rows[rows] - start][:, back]
    assert scores is not None
    return scores


def _rescore(
    method: RetrievalMethod, texts: Features, items: Items, pairs: Tensor, first_stage: Tensor, runtime: Runtime
) -> Tensor:
    step = runtime.rebatch or (512 if runtime.on_cpu else 16384)
    results = []
    for some, earlier in zip(pairs.split(step), first_stage.split(step), strict=True):
        (text_rows, text_at), (item_rows, item_at) = (column.unique(return_inverse=True) for column in some.T)
        chosen = {name: features[item_rows] for name, features in items.items()}
        with runtime.autocast():
            new = method.rerank(texts[text_rows], chosen, torch.stack([text_at, item_at], dim=1), earlier)
        results.append(_checked(new, (len(some),), "rerank"))
    scores = torch.cat(results)
    require_numbers(scores)
    return scores


def _checked(scores: Tensor, shape: tuple[int, ...], source: str) -> Tensor:
    if not isinstance(scores, Tensor) or scores.shape != shape:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise MMBenchError(f"The method's {source} should return a tensor of shape {shape}, but returned {found}.")
    return scores.to(torch.promote_types(scores.dtype, torch.float32))
