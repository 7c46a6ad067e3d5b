from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmbench import Features, MMBenchError
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval import ranks, scoring
from mmbench.tasks.retrieval.corpus import Item, Split
from mmbench.tasks.retrieval.ranks import rank_matrix


def plain_rank(scores, true, strict=False):
    best = max(score for score, is_true in zip(scores, true, strict=True) if is_true)
    wrong = [score for score, is_true in zip(scores, true, strict=True) if not is_true]
    return 1 + sum(score > best if strict else score >= best for score in wrong)


@st.composite
def problems(draw):
    """Few distinct values, all negative like a volume's, so that ties are everywhere."""
    items = draw(st.integers(1, 6))
    owners = draw(st.permutations([*range(items), *draw(st.lists(st.integers(0, items - 1), max_size=8))]))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    return -torch.randint(1, 5, (len(owners), items), generator=generator).float(), torch.tensor(owners)


@given(problems(), st.integers(1, 40))
def test_ranks_match_plain_counting_in_any_chunks(problem, chunk):
    scores, owners = problem
    true = owners[:, None] == torch.arange(scores.shape[1])
    with mock.patch.dict(ranks._CHUNK_SCORES, cpu=chunk):
        found = rank_matrix(scores, owners)
    for side, matrix, flags in zip(found, (scores, scores.T), (true, true.T), strict=True):
        for values, strict in ((side.rank, False), (side.optimistic, True)):
            assert values.tolist() == [plain_rank(*line, strict) for line in zip(matrix, flags, strict=True)]


@pytest.mark.parametrize("cell", [(0, 0), (2, 1)])
def test_nan_is_an_error_wherever_it_is(cell):
    scores = torch.eye(3)
    scores[cell] = torch.nan
    with pytest.raises(MMBenchError, match="NaN"):
        rank_matrix(scores, torch.arange(3))


def rank(split, first, second=None, depth=0):
    """Rank with a method that looks its scores up in matrices of distinct texts by items."""

    def numbered(count):
        return Features(torch.arange(count), torch.ones(count, dtype=torch.bool))

    def rerank(texts, items, pairs, first_stage):
        rows, columns = texts.pooled[pairs[:, 0]], items["x"].pooled[pairs[:, 1]]
        assert torch.equal(first_stage, first[rows, columns])
        return second[rows, columns]

    method = SimpleNamespace(score=lambda texts, items: first[texts.pooled], rerank=rerank)
    texts, items = numbered(len(split.texts)), {"x": numbered(len(split.items))}
    with mock.patch.object(scoring, "_BLOCK_PAIRS", 2 * len(split.items)):
        return scoring.rank_split(method, texts, items, split, depth, Runtime("fp32"))


def plain_reranked(first, second, true, depth):
    order = sorted(range(len(first)), key=lambda index: (-first[index], bool(true[index])))
    top = sorted(order[:depth], key=lambda index: (-second[index], bool(true[index])))
    return 1 + [bool(true[index]) for index in top + order[depth:]].index(True)


@given(st.integers(0, 999), st.integers(1, 9), st.booleans())
def test_reranking_matches_sorting_each_shortlist(seed, depth, classify):
    generator = torch.Generator().manual_seed(seed)
    draws = torch.randint(0, 9, (6, 1 if classify else 2), generator=generator).tolist()
    items = [Item(f"i{n}", tuple(f"t{text}" for text in texts), {}) for n, texts in enumerate(draws)]
    split = Split(items, [f"t{n}" for n in range(9)] if classify else ())
    first = torch.randn(len(split.texts), 6, generator=generator)
    second = torch.randint(0, 3, first.shape, generator=generator).float()
    texts, owners = torch.tensor(split.pairs).T
    if classify:
        sides = {"items": (first.T, second.T, texts[owners.argsort()][:, None] == torch.arange(9))}
    else:
        true = owners[:, None] == torch.arange(6)
        sides = {"texts": (first[texts], second[texts], true), "items": (first[texts].T, second[texts].T, true.T)}
    ranking = rank(split, first, second, depth)
    assert ranking.final.keys() == sides.keys()
    for name, matrices in sides.items():
        lines = list(zip(*matrices, strict=True))
        assert ranking.first_stage[name].rank.tolist() == [plain_rank(line[0], line[2]) for line in lines]
        assert ranking.final[name].rank.tolist() == [plain_reranked(*line, depth) for line in lines]


def test_a_shared_caption_ties_and_counts_against_the_model():
    split = Split([Item("a", ("same",), {}), Item("b", ("same",), {}), Item("c", ("other",), {})])
    first = torch.zeros(2, 3)
    first[split.texts.index("same")] = torch.tensor([0.9, 0.8, 0])
    first[split.texts.index("other")] = torch.tensor([0, 0, 1.0])
    ranking = rank(split, first)
    assert ranking.final["items"].rank.tolist() == [2, 2, 1]
    assert ranking.final["items"].optimistic.tolist() == [1, 1, 1]
    scores = scoring.metrics(ranking, ("t2v", "v2t"))
    by_query = dict(zip(split.examples()["texts"].ids, scores["t2v_meanr"].values, strict=True))
    assert by_query == {"a#0": 1, "b#0": 2, "c#0": 1}
