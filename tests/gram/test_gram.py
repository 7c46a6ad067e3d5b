import json

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy, normalize
from torch.testing import assert_close

import mmbench
from mmbench import Features, RetrievalBatch, RetrievalContext, RetrievalData
from mmbench.engine import training
from mmbench.ops import gram_volume
from mmbench_gram.captions import GENERIC_CAPTIONS
from mmbench_gram.method import Gram
from mmbench_gram.options import GramOptions

WIDTH, ROWS = 12, 6


def features(seed, absent=()):
    generator = torch.Generator().manual_seed(seed)
    present = torch.tensor([row not in absent for row in range(ROWS)])
    pooled = normalize(torch.randn(ROWS, WIDTH, generator=generator) + 1, dim=1) * present[:, None]
    mask = (torch.arange(5) <= torch.arange(ROWS)[:, None]) & present[:, None]
    return Features(pooled, present, torch.randn(ROWS, 5, 8, generator=generator), mask)


def gram(names=("video", "audio"), encode_texts=None, **options):
    torch.manual_seed(0)
    widths, token_widths = dict.fromkeys(names, WIDTH), dict.fromkeys(names, 8)
    context = RetrievalContext(WIDTH, widths, frozenset(names), 8, token_widths, 0, encode_texts)
    return Gram(GramOptions(matching_width=64, **options), context)


def batch_of(method, texts, items):
    return RetrievalBatch(method.embed_texts(texts), method.embed_items(items), torch.arange(len(texts)))


def plain_loss(logits):
    return sum(cross_entropy(side, torch.arange(len(side)), label_smoothing=0.1) for side in (logits, logits.T)) / 2


@pytest.fixture
def pairs():
    return features(0), {"video": features(1), "audio": features(2, absent=[1, 4])}


@pytest.mark.reference
def test_the_plugins_loss_matches_the_golden_numbers(shared):
    cases = [
        case
        for case in json.loads((shared / "reference/gram_volume.json").read_text())["cases"]
        if "temperature" in case
    ]
    assert cases
    for case in cases:
        anchor, others = (torch.tensor(case[key], requires_grad=True) for key in ("anchor", "others"))
        present = torch.ones(len(anchor), dtype=torch.bool)
        items = {f"m{index}": Features(other, present) for index, other in enumerate(others)}
        batch = RetrievalBatch(Features(anchor, present), items, torch.arange(len(anchor)))
        loss = gram(items, temperature=case["temperature"]).loss(batch)
        loss.backward()
        assert loss.item() == pytest.approx(case["loss_smoothing_0p1"], abs=1e-4)
        assert_close(
            (anchor.grad, others.grad),
            (torch.tensor(case["grad_anchor"]), torch.tensor(case["grad_others"])),
            atol=1e-4,
            rtol=0,
        )


def test_untrained_it_is_the_volume_of_the_centred_vectors(pairs):
    texts, items = pairs
    method = gram()
    method.prepare(RetrievalData(lambda: items, lambda: texts))
    centred = [
        normalize(each.pooled - each.pooled[each.present].mean(dim=0), dim=1) for each in (texts, *items.values())
    ]
    batch = batch_of(method, texts, items)
    scores = method.score(batch.texts, batch.items)
    assert_close(scores[:, 0], -gram_volume(*centred)[:, 0])
    assert_close(scores[:, 1], -gram_volume(*centred[:2])[:, 1])  # that item has no audio
    assert_close(method.loss(batch), plain_loss(scores / 0.07))


def test_without_training_data_the_text_mean_comes_from_the_generic_captions(pairs):
    asked = []
    method = gram(encode_texts=lambda texts: asked.append(texts) or features(9).pooled)
    method.prepare(RetrievalData(lambda: pairs[1]))
    assert asked == [GENERIC_CAPTIONS]
    assert_close(method.text_head.mean, features(9).pooled.mean(dim=0))


def test_the_cosine_arm_averages_one_loss_for_each_modality(pairs):
    texts, items = pairs
    method, heard = gram(score="cosine"), items["audio"].present
    video = plain_loss(texts.pooled @ items["video"].pooled.T / 0.07)
    audio = plain_loss(texts.pooled[heard] @ items["audio"].pooled[heard].T / 0.07)
    assert_close(method.loss(batch_of(method, texts, items)), (video + audio) / 2)


@pytest.mark.parametrize(("score", "blind"), [("volume", True), ("height", True), ("cosine", False)])
def test_only_the_cosine_notices_a_negated_modality(pairs, score, blind):
    scores = []
    for flip in (False, True):
        batch = batch_of(method := gram(score=score, sign_flip=flip), *pairs)
        scores.append(method.score(batch.texts, batch.items))
    assert torch.equal(*scores) == blind


def test_the_height_removes_the_shortcut_of_a_flat_base():
    texts, video, audio = features(0), features(0), features(2)
    audio.pooled[3] = normalize(video.pooled[3] + 1e-3 * audio.pooled[3], dim=0)
    texts = texts.with_pooled(normalize(texts.pooled + 0.1 * features(5).pooled, dim=1))
    winners = {
        s: gram(score=s).score(texts, {"video": video, "audio": audio}).argmax(dim=1).tolist()
        for s in ("volume", "height")
    }
    assert winners == {"volume": [3] * ROWS, "height": list(range(ROWS))}


def test_detached_negatives_change_the_gradient_but_not_the_loss(pairs):
    texts, items = pairs
    anchor = texts.pooled.requires_grad_()
    batch = RetrievalBatch(texts, items, torch.arange(ROWS))
    loss = gram(detach=True).loss(batch)
    assert_close(loss, gram().loss(batch))
    by_row = cross_entropy(gram().score(texts, items) / 0.07, torch.arange(ROWS), label_smoothing=0.1) / 2
    assert_close(torch.autograd.grad(loss, anchor), torch.autograd.grad(by_row, anchor))


def test_the_temperature_stays_within_its_bounds():
    method = gram()
    with torch.no_grad():
        for value, bound in ((-3, 0.01), (7, 1)):
            method.temperature.fill_(value)
            method.after_step()
            assert method.temperature.item() == pytest.approx(bound)


def test_hard_negatives_follow_the_softmax_and_are_never_true():
    matcher, logits = gram(matching=True).matcher, torch.tensor([[9.0, 9, 0, 1.1]] * 4) * torch.tensor([0.1, 0.1, 1, 1])
    groups = torch.tensor([0, 0, 1, 2])
    drawn = torch.stack([matcher.draw_pairs(logits, groups)[0] for _ in range(2000)])
    assert (groups[drawn[:, 4:, 0]] != groups[drawn[:, 4:, 1]]).all()
    assert (drawn[:, 4, 1] == 3).float().mean() == pytest.approx(0.75, abs=0.03)  # e^1.1 is 3 times e^0
    assert matcher.draw_pairs(logits, torch.zeros(4))[2].tolist() == [1] * 4 + [0] * 8


def test_a_match_depends_on_its_own_pair_and_on_no_padding(pairs):
    texts, items = pairs
    method = gram(matching=True, matching_skip=False)

    def log_odds(texts, items, chosen):
        batch = batch_of(method, texts, items)
        return method.rerank(batch.texts, batch.items, torch.tensor(chosen), torch.zeros(len(chosen)))

    together = log_odds(texts, items, [[0, 1], [2, 1], [2, 3]])
    assert len(set(together.tolist())) == 3
    for each in (texts, *items.values()):
        each.tokens[~each.token_mask] = 99
    assert_close(log_odds(texts[2:3], {name: each[1:2] for name, each in items.items()}, [[0, 0]]), together[1:2])


def test_an_untrained_matching_head_keeps_the_first_stage_order(pairs):
    batch = batch_of(method := gram(matching=True), *pairs)
    scores = method.score(batch.texts, batch.items)[0]
    new = method.rerank(batch.texts, batch.items, torch.tensor([[0, item] for item in range(ROWS)]), scores)
    assert torch.equal(new.argsort(), scores.argsort())


def test_ablate_trains_once_for_each_arm_that_differs_in_training(manifest, monkeypatch, tmp_path):
    trained, train = [], training.Training.run
    monkeypatch.setattr(training.Training, "run", lambda self, label: trained.append(label) or train(self, label))
    arguments = {"data": manifest, "backbone": "tiny", "seeds": [4]}
    arguments["settings"] = {"task.epochs": 2, "task.frames": 1, "task.select": "last", "method.matching_width": 64}
    rows = {row["method"]: row for row in mmbench.ablate("gram", "retrieval", **arguments)}
    assert trained == [f"Training gram{arm}, seed 4" for arm in ("", ":cosine", ":uncentred", ":dam")]
    assert rows["gram:sign-flip"]["metrics"] == rows["gram"]["metrics"] != rows["gram:height"]["metrics"]
    assert (
        rows["gram:sign-flip"]["diagnostics"]["cosine_text_video"] == -rows["gram"]["diagnostics"]["cosine_text_video"]
    )
    assert rows["gram:dam"]["conditions"]["rerank"] == 50 and "t2v_r1_first_stage" in rows["gram:dam"]["metrics"]

    # A later command finds the weights too, but does not trust a damaged file.
    arguments["settings"]["method.test_score"] = "cosine"
    mmbench.evaluate("gram", "retrieval", **arguments)
    assert len(trained) == 4
    path = tmp_path / "results.db.weights" / rows["gram"]["runs"][0]["training"]["weights"]
    original = {name: tensor.clone() for name, tensor in load_file(path).items()}
    path.write_bytes(path.read_bytes()[:-4] + b"oops")
    mmbench.evaluate("gram:sign-flip", "retrieval", **arguments)
    assert len(trained) == 5
    assert_close(load_file(path), original)


@pytest.mark.slow
def test_on_the_demo_each_added_modality_helps():
    recalls = [
        mmbench.evaluate("gram", "demo-retrieval", seeds=[0], settings={"task.modalities": names})[0]["metrics"][
            "t2v_r1"
        ]
        for names in ("video", "video,audio", "video,audio,subtitle")
    ]
    assert recalls[0]["mean"] > 5 and recalls[2]["mean"] > 80  # chance is 0.5
    assert recalls[0]["ci"][1] < recalls[1]["ci"][0] and recalls[1]["ci"][1] < recalls[2]["ci"][0]
