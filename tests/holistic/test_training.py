import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import caption_builders as build
import mmbench
from builders import write_lines
from mmbench import UsageError
from mmbench_holistic.method import Holistic
from mmbench_holistic.options import HolisticOptions

SHORT = {"task.epochs": 2, "task.select": "last", "task.batch_size": 6}


def train(method, data, backbone="tiny", **settings):
    named = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return mmbench.evaluate(method, "retrieval", data=data, backbone=backbone, seeds=[0], settings=SHORT | named)


def test_training_from_scratch_lifts_recall_and_gives_branches_their_kinds():
    settings = {"task.epochs": 8, "task.train_items": 600, "task.test_items": 100, "task.val_items": 30}
    holistic, clip = mmbench.evaluate(["holistic", "clip"], "demo-captions", seeds=[0], settings=settings)
    assert holistic["synthetic"] and holistic["tag"] == "" and holistic["conditions"]["tuning"] == "full"
    assert holistic["metrics"]["i2t_r1"]["mean"] > 15 and clip["metrics"]["t2i_r10"]["mean"] > 25  # chance: 1 and 10
    table = holistic["recall_by_kind"]
    for kind in ("background", "main-object"):
        assert table[kind][f"kind {kind}"] > 2 * table["style"][f"kind {kind}"]
    assert table[""]["all"] == pytest.approx(holistic["metrics"]["t2i_r1"]["mean"])
    assert table[""]["all"] == pytest.approx(sum(list(table[""].values())[1:]) / 6)
    assert holistic["diagnostics"]["branch_similarity"] < 0.75


def test_ablate_holds_the_method_against_every_control(cli, rows, captioned):
    command = "ablate --method holistic --task retrieval --backbone tiny --seeds 0,1 --set task.epochs=1 --data"
    shown, found = cli(command, captioned).stdout, rows(command, captioned)
    arms = ["o2o", "o2m", "o2m-fused", "o2m-each", "permuted"]
    assert [row["method"] for row in found] == ["holistic", *(f"holistic:{arm}" for arm in arms)]
    assert all(f"holistic minus holistic:{arm} " in shown for arm in arms) and "by branch and kind" in shown
    assert len({row["runs"][0]["training"]["loss"][0] for row in found}) == 6
    gain = found[0]["other_gains"][2]
    difference = found[0]["metrics"]["t2i_r1"]["mean"] - found[5]["metrics"]["t2i_r1"]["mean"]
    assert gain["over"] == "holistic:permuted" and gain["metrics"]["t2i_r1"]["mean"] == pytest.approx(difference)
    # Arms with equally many branches start from the same weights.
    assert len({found[arm]["runs"][0]["training"]["validation"][0] for arm in (0, 3, 4, 5)}) == 1


@pytest.mark.parametrize(
    ("name", "tuning", "encoder"),
    [
        ("siglip", "heads", "class-tokens"),
        ("siglip", "lora", "mlp"),
        ("clip", "heads", "mlp"),
        ("clip", "full", "class-tokens"),
    ],
)
def test_pretrained_backbones_are_adapted_in_every_mode(models, captioned, tmp_path, name, tuning, encoder):
    options = {"method_tuning": tuning, "method_encoder": encoder, "method_lr": 0.003, "task_views": 1}
    (row,) = train("holistic", captioned, models[name], task_epochs=4, task_batch_size=12, **options)
    loss = row["runs"][0]["training"]["loss"]
    assert row["tag"] == "adapted" and loss[-1] < loss[0]
    kept = load_file(tmp_path / "results.db.weights" / row["runs"][0]["training"]["weights"])
    assert any(key.startswith("towers.") for key in kept) == (tuning != "heads")


@pytest.mark.parametrize("encoder", ["class-tokens", "mlp"])
def test_untrained_and_without_noise_it_scores_as_zero_shot(models, captioned, encoder):
    options = {"method_tuning": "zero-shot", "method_noise": 0, "method_encoder": encoder, "backbone_precision": "fp32"}
    holistic, plain = train(["holistic", "zero-shot"], captioned, models["siglip"], **options)
    assert holistic["metrics"]["t2i_meanr"]["values"] == plain["metrics"]["t2i_meanr"]["values"]
    assert holistic["diagnostics"]["branch_similarity"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["clip", "siglip"])
def test_a_real_architecture_trains_from_scratch_without_its_weights(models, captioned, tmp_path, name):
    (bare := tmp_path / "bare").mkdir()
    for path in models[name].iterdir():
        if path.suffix != ".safetensors":
            (bare / path.name).write_bytes(path.read_bytes())
    for row in train(["holistic", "clip:sigmoid"], captioned, bare, backbone_pretrained=False):
        assert (row["conditions"]["backbone"], row["conditions"]["tuning"], row["tag"]) == (
            "bare from scratch",
            "full",
            "",
        )
    with pytest.raises(UsageError, match="cannot start from random weights"):
        train("clip", captioned, models["clap"], backbone_pretrained=False)


def test_another_fusion_reuses_the_weights(captioned):
    (mean,), (chosen,) = train("holistic", captioned), train("holistic", captioned, method_use="look")
    assert chosen["runs"][0]["training"] == mean["runs"][0]["training"]
    assert chosen["recall_by_kind"][""] == mean["recall_by_kind"]["look"] == chosen["recall_by_kind"]["look"]


def test_each_kind_reaches_the_loss_in_its_own_place_beside_its_own_picture(captioned):
    seen = []

    class Watched(Holistic):
        def loss(self, batch):
            seen.append((self.context, batch))
            return super().loss(batch)

    spec = mmbench.MethodSpec(name="watched", family="retrieval", target=Watched, options=HolisticOptions)
    train(spec, captioned, method_tuning="heads", task_epochs=1)
    context = seen[0][0]
    expected = context.encode_texts([text for n in range(12) for text in build.captions(n)]).view(12, 3, -1)
    texts = torch.cat([batch.texts.pooled for _, batch in seen])
    numbers = (texts[:, 0] @ expected[:, 0].T).argmax(dim=1)
    assert context.caption_kinds == tuple(build.KINDS) and sorted(numbers.tolist()) == list(range(12))
    torch.testing.assert_close(texts, expected[numbers])
    groups = seen[0][1].groups[:, 2]
    assert torch.equal(groups[:, None] == groups, numbers[:6, None] % 5 == numbers[:6] % 5)


def test_reordered_kinds_are_never_served_the_old_result(captioned, tmp_path):
    rows = [json.loads(line) for line in captioned.read_text().splitlines()]
    for row in rows:
        row["image"] = str(captioned.parent / row["image"])
    (first,) = train("holistic", write_lines(tmp_path / "m.jsonl", rows))
    rows[0]["caption"].reverse()
    (second,) = train("holistic", write_lines(tmp_path / "m.jsonl", rows))
    assert first["protocol"] == second["protocol"] and first["entry"] != second["entry"]


def test_data_that_it_cannot_use_is_refused_with_the_cause(manifest, tmp_path):
    with pytest.raises(UsageError, match="reads one still picture"):
        train("holistic", manifest)
    data = build.caption_file(tmp_path, {"train": 6, "test": 2}, kinds=None)
    data.write_text(data.read_text().replace(', "word 3"', ""))
    with pytest.raises(UsageError, match=r"equally many captions .* 2 to 3"):
        train("holistic", data)
    assert train(["holistic:o2o", "clip"], data)


# Plain SGD, because Adam would hide a gradient that is wrong by a constant factor.
ONE_SGD_STEP = """
import sys, torch, mmbench
from mmbench_holistic.method import Holistic
from mmbench_holistic.options import HolisticOptions

class Stepped(Holistic):
    def optimizer(self, towers, steps):
        optimizer = torch.optim.SGD([*self.parameters(), *towers], lr=0.1)
        return optimizer, torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)

settings = {"task.epochs": 1, "task.select": "last", "task.train": sys.argv[2], "method.objective": "permuted"}
spec = mmbench.MethodSpec(name="stepped", family="retrieval", target=Stepped, options=HolisticOptions)
mmbench.evaluate(spec, "flickr8k", data=sys.argv[1], backbone="tiny", seeds=[0], settings=settings, db=sys.argv[3])
"""


def test_a_streamed_step_on_two_processes_has_the_gradient_of_the_joined_batch(tmp_path):
    (script := tmp_path / "step.py").write_text(ONE_SGD_STEP)
    data = build.karpathy(tmp_path / "flickr"), build.shards(tmp_path / "shards", (7, 4))
    launcher = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    weights = []
    for name, launch in (("one", ""), ("two", f"{launcher} --local-addr 127.0.0.1")):
        command = [sys.executable, *launch.split(), script, *data, tmp_path / name]
        subprocess.run(command, check=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
        (path,) = (tmp_path / f"{name}.weights").iterdir()
        weights.append(load_file(path))
    assert abs(weights[0]["method.scale.log_scale"].exp() - 1 / 0.07) > 0.01
    torch.testing.assert_close(weights[1], weights[0], atol=1e-5, rtol=1e-4)
