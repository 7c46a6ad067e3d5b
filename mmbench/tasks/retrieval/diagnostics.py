"""Figures that explain a retrieval score. They are computed from test answers, which the method never sees."""

import math
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmbench.backbones.features import Features
from mmbench.ops import gram_base, paired_volume
from mmbench.tasks.retrieval.corpus import Split
from mmbench.tasks.retrieval.method import Items, RetrievalMethod
from mmbench.tasks.retrieval.scoring import Ranking, metric_prefix


def diagnose(
    ranking: Ranking, texts: Features, items: Items, split: Split, directions: tuple[str, str]
) -> dict[str, float]:
    pairs = torch.tensor(split.pairs, device=ranking.winners.device)
    found = _geometry(texts, items, pairs)
    found["top_candidate_share"] = 100 * ranking.winners.bincount().max() / len(ranking.winners)
    whole = torch.tensor([len(item.sources.keys() & items.keys()) == len(items) for item in split.items])
    for examples, (rank, optimistic) in ranking.final.items():
        name = f"{metric_prefix(ranking, examples, directions)}1"
        found[f"{name}_optimistic"] = _share(optimistic == 1)
        found[f"{name.removesuffix('_r1')}_ties"] = (rank != optimistic).sum()
        complete = whole.to(rank.device)[pairs[:, 1] if examples == "texts" else slice(None)]
        if not complete.all():
            found[f"{name}_complete"] = _share(rank[complete] == 1)
            found[f"{name}_incomplete"] = _share(rank[~complete] == 1)
    # A mean over no items is left out.
    return {name: float(value) for name, value in found.items() if math.isfinite(value)}


def recall_by_kind(ranking: Ranking, split: Split) -> dict[str, float]:
    """R@1 of the texts as queries: of them all, and of each kind of caption."""
    first = (ranking.final["texts"].rank == 1).cpu()
    place = {pair: index for index, pair in enumerate(split.pairs)}
    found = {"all": float(_share(first))}
    for slot, kind in enumerate(split.kinds if len(split.kinds) > 1 else ()):
        found[f"kind {kind}"] = float(
            _share(first[[place[texts[slot], item] for item, texts in enumerate(split.slots)]])
        )
    return found


def _geometry(texts: Features, items: Items, pairs: Tensor) -> dict[str, Tensor]:
    """How well the true pairs are aligned, if the embeddings are vectors of one space."""
    vectors, mask = RetrievalMethod.unpack(items)
    width = texts.pooled.shape[-1]
    if any(each.shape[1:] != (width,) for each in (texts.pooled, *vectors)) or len(vectors) >= width:
        return {}
    text_rows, item_rows = pairs.unbind(dim=1)
    anchors, *vectors = (normalize(each.float(), dim=1) for each in (texts.pooled[text_rows], *vectors))
    found = {"volume": paired_volume(anchors, *(each[item_rows] for each in vectors), mask=mask[item_rows]).mean()}
    if len(vectors) > 1:
        base = gram_base(*vectors, mask=mask)
        found |= {"base_mean": base.mean(), "base_std": base.std(correction=0), "base_min": base.min()}
    modalities = list(zip(items, vectors, mask.T, strict=True))
    for name, vector, present in modalities:
        found[f"cosine_text_{name}"] = (anchors * vector[item_rows]).sum(dim=1)[present[item_rows]].mean()
        found[f"gap_text_{name}"] = (anchors.mean(dim=0) - vector[present].mean(dim=0)).norm()
    for (name, vector, present), (other_name, other, other_present) in combinations(modalities, 2):
        found[f"cosine_{name}_{other_name}"] = (vector * other).sum(dim=1)[present & other_present].mean()
    return found


def _share(flags: Tensor) -> Tensor:
    return 100 * flags.cpu().double().mean()
