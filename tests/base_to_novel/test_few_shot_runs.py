"""Few-shot classification from the command line to the tables."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

import builders
import mmbench
import picture_builders as build
from mmbench import UsageError
from mmbench.leaderboard.differences import Difference
from mmbench.leaderboard.reducers import stratified
from mmbench.media.image import resized_crop
from mmbench.tasks.base_to_novel.catalogue import STANDARD
from mmbench.tasks.base_to_novel.metrics import hits
from result_builders import sample

TRAINED = ["linear-probe", "coop", "cocoop", "kgcoop", "maple", "promptsrc", "gapl"]


@pytest.fixture
def own(tmp_path):
    return build.image_folder(tmp_path / "own")


def run(methods, data, backbone="tiny", seeds=(0,), task="image-folder", recipe=None, **settings):
    settings = {name.replace("__", "."): value for name, value in settings.items()}
    return mmbench.evaluate(methods, task, data=data, backbone=backbone, seeds=seeds, settings=settings, recipe=recipe)


def test_on_the_demo_novel_classes_are_recognised_and_prompts_help_base(cli, shared_cache):
    zero, coop, gapl = mmbench.evaluate(["zero-shot", "coop", "gapl"], "demo-base-to-novel", seeds=[0], backbone="tiny")
    score = {row["method"]: {name: each["mean"] for name, each in row["metrics"].items()} for row in (zero, coop, gapl)}
    assert min(each["novel"] for each in score.values()) > 40  # chance is 10
    assert min(score["coop"]["base"], score["gapl"]["base"]) > score["zero-shot"]["base"] + 3
    (shifted,) = mmbench.evaluate("zero-shot", "demo-base-to-novel", settings={"task.protocol": "domains"})
    assert shifted["metrics"]["accuracy_night"]["mean"] > 25 and zero["conditions"]["backbone"] == "tiny-shapes"
    for form in ("table", "markdown", "latex", "csv", "json"):
        assert "reconstruction" in cli("leaderboard --format", form).stdout


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_every_method_trains_on_one_shot_with_the_same_shots(own, models, tmp_path, kind):
    found = run(
        TRAINED, own, models[kind], task__shots=1, task__epochs=2, method__context="a b", method__templates="a {}"
    )
    assert len({row["protocol"] for row in found}) == len({str(row["runs"][0]["shots"]) for row in found}) == 1
    assert (
        len(found[0]["runs"][0]["shots"]) == 3 and found[0]["metrics"]["hm"]["mean"] is None and not found[0]["ranked"]
    )
    for row in found[1:]:
        training = row["runs"][0]["training"]
        kept = safetensors.torch.load_file(tmp_path / "results.db.weights" / training["weights"])
        learned = [
            each for name, each in kept.items() if name not in ("__seen__", "method.average", "method.log_total")
        ]
        assert training["steps"] == 2 and sum(each.numel() for each in learned) == row["runs"][0]["parameters"]
        assert row["conditions"]["tuning"] == "prompts" and 0 <= row["metrics"]["hm"]["mean"] <= 100


class Spy(mmbench.ClassificationMethod):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.weight, Spy.names, Spy.batches = torch.nn.Parameter(torch.ones(())), [], []

    def embed_classes(self, classes):
        Spy.names.append(("test" if self.weight.isinf() else "training", *classes.names))
        return classes.features

    def loss(self, batch):
        Spy.batches.append(batch)
        return self.weight * self.cross_entropy(batch)

    def finalize(self):
        self.weight.data.fill_(torch.inf)


@pytest.mark.parametrize("select", ["last", "best"])
def test_novel_names_never_reach_training(own, select):
    run(Spy, own, task__epochs=2, task__select=select)
    assert set(Spy.names) == {("training", "ant", "bee", "cat"), ("test", "ant", "bee", "cat"), ("test", "dog", "eel")}


@pytest.mark.parametrize(("views", "distinct"), [(1, 1), (4, 4), ("fresh", 8)])
def test_views_and_batches(own, views, distinct):
    run(Spy, own, task__epochs=8, task__shots=1, task__views=views)
    firsts = [batch.images.features[batch.labels.argmin()] for batch in Spy.batches]
    assert len(torch.stack(firsts).round(decimals=3).unique(dim=0)) == distinct
    for batch in Spy.batches[:4]:  # pixels are those of the same view
        plain = batch.images._album.frozen.tower("image")(batch.images.pixels, None)[0]
        torch.testing.assert_close(torch.nn.functional.normalize(plain), batch.images.features)
    run(Spy, own, task__epochs=1, task__batch_size=4)
    assert [len(batch.labels) for batch in Spy.batches] == [4, 4, 4]  # of 15


def test_another_image_is_chosen_by_the_seed_and_never_by_the_batch(own):
    partners = []
    for size in (15, 5):
        run(Spy, own, task__epochs=1, task__batch_size=size, task__views=1)
        pairs = [(batch.images.features[:, 0], batch.images.others.features[:, 0]) for batch in Spy.batches]
        partners.append({a: b for first, second in pairs for a, b in zip(first.tolist(), second.tolist(), strict=True)})
    assert partners[0] == partners[1] and set(partners[0].values()) == set(partners[0])
    assert all(image != other for image, other in partners[0].items())


def test_zero_shot_is_the_models_own_classifier_even_on_grey_and_cmyk_pictures(tmp_path, models):
    root = build.image_folder(tmp_path / "own")
    for label, name in enumerate(build.NAMES):
        for mode, suffix in (("L", "png"), ("CMYK", "jpg"), ("P", "gif"), ("RGBA", "png")):
            for split in ("train", "test"):
                build.picture(root / split / name / f"{mode}.{suffix}", label, mode)
    model, processor = (
        transformers.CLIPModel.from_pretrained(models["clip"]),
        transformers.CLIPImageProcessorPil.from_pretrained(models["clip"]),
    )
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained(models["clip"]), {}
    for half, names in (("base", build.NAMES[:3]), ("novel", build.NAMES[3:])):
        files = [(label, path) for label, name in enumerate(names) for path in (root / "test" / name).iterdir()]
        texts = tokenizer([f"a photo of a {name}." for name in names], return_tensors="pt")
        logits = model(
            **texts, **processor([Image.open(path).convert("RGB") for _, path in files], return_tensors="pt")
        )
        expected[half] = 100 * np.mean(logits.logits_per_image.argmax(dim=1).numpy() == [label for label, _ in files])
    row, probe = run(["zero-shot", "linear-probe"], root, models["clip"], backbone__precision="fp32")
    assert {half: row["metrics"][half]["mean"] for half in expected} == pytest.approx(expected) and row["n"] == 35
    assert probe["metrics"]["base"]["mean"] > 80


@pytest.mark.parametrize("method", ["zero-shot", "coop"])
def test_names_that_tokenise_alike_are_reported_and_share_the_credit(tmp_path, cli, method):
    root = build.image_folder(tmp_path / "own", ["ant", "bee", "f-16", "f 16!"])
    result = cli(
        f"eval --method {method} --task image-folder --backbone tiny --seeds 0 --set task.epochs=1 --json --data", root
    )
    assert "reads these class names alike: 'f 16!' = 'f-16'" in result.stderr
    assert json.loads(result.stdout)[0]["metrics"]["novel"]["mean"] == 50


def test_ties_share_the_credit():
    logits = torch.tensor([[1.0, 1, 1, 1], [2, 2, 0, 0], [2, 2, 0, 0], [-1, -1.001, -3, -3]])
    assert hits(logits.numpy(), [3, 1, 2, 0]).tolist() == [25, 50, 0, 100]


def test_hm_is_taken_after_averaging_the_seeds():
    seeds = np.stack([stratified([np.full(4, base), np.full(6, novel)]) for base, novel in ((100.0, 0), (60, 80))])
    found = sample("harmonic", seeds).summary()
    assert found["mean"] == pytest.approx(2 * 80 * 40 / 120) and found["values"] == pytest.approx(
        [0, 2 * 60 * 80 / 140]
    )
    assert sample("harmonic", 0 * seeds + [0, 1] * seeds).mean == 0


def test_a_paired_difference_is_tighter_than_either_score():
    rng = np.random.default_rng(0)
    first = 100.0 * (rng.random((1, 600)) < 0.6).repeat(3, axis=0)
    second = np.where(np.arange(600) % 50 < [[1], [1], [2]], 0, first)
    plain = Difference(sample("rate", first), sample("rate", second)).summary()
    sets = (np.stack([stratified([s]) for s in each]) for each in (first, second))
    weighted = Difference(*(sample("balanced", each) for each in sets)).summary()
    assert plain["values"] == pytest.approx((first - second).mean(axis=1)) == weighted["values"]
    assert weighted["ci"] == pytest.approx(plain["ci"], abs=0.1) and weighted["std"] == pytest.approx(plain["std"])


def test_ablate_reports_each_stream_and_the_gain_in_each_domain(own, tmp_path, rows, cli):
    dim, few = build.class_folders(tmp_path / "dim"), build.class_folders(tmp_path / "few", build.NAMES[1:3], 9)
    targets = f"task.targets=dim={dim},few={few}"
    found = rows(
        "ablate --method gapl --task image-folder --backbone tiny --seeds 0,1 --set task.epochs=4 --data",
        own,
        "--set",
        targets,
    )
    gapl, control = found[0], found[2]
    assert [row["method"].removeprefix("gapl:") for row in found[1:]] == [
        "global",
        "first-order",
        "gram-only",
        "mean-descriptor",
        "shuffled-descriptor",
    ]
    assert gapl["parts"] == ["global", "gram", "contextual"] and "accuracy_few_by_gram" in gapl["metrics"]
    means = {name: each["mean"] for name, each in gapl["metrics"].items()}
    assert means["accuracy"] == pytest.approx((means["accuracy_dim"] + means["accuracy_few"]) / 2)
    for name in ("accuracy_dim", "accuracy_few", "accuracy_source", "accuracy"):
        differences = np.subtract(gapl["metrics"][name]["values"], control["metrics"][name]["values"])
        assert gapl["gain"]["metrics"][name]["values"] == pytest.approx(differences)
    table = cli("leaderboard").stdout
    assert "gapl (reconstruction) minus gapl:first-order" in table and "Each part alone" in table


def test_the_summary_is_the_hm_of_the_means_and_needs_all_eleven(tmp_path, cli):
    def summaries():
        return json.loads(cli("leaderboard --task base-to-novel-11 --format json").stdout)

    found = []
    for index, (name, record) in enumerate(STANDARD.items()):
        assert summaries() == []
        names = [f"{animal}{index}" for animal in build.NAMES]
        data = build.coop(tmp_path, record, names, {"train": 1, "val": 1, "test": 1 + index % 3})
        found += run(["zero-shot", "coop"] if index else ["zero-shot"], data, task=name, task__epochs=1)[:1]
    (summary,) = summaries()
    base, novel = (np.mean([row["metrics"][half]["mean"] for row in found]) for half in ("base", "novel"))
    expected = {"base": base, "novel": novel, "hm": 2 * base * novel / (base + novel)}
    assert {name: each["mean"] for name, each in summary["metrics"].items()} == pytest.approx(expected)
    assert (
        summary["method"] == "zero-shot" and not summary["standard"] and summary["n"] == sum(row["n"] for row in found)
    )
    assert abs(expected["hm"] - np.mean([row["metrics"]["hm"]["mean"] for row in found])) > 0.1
    run("coop", tmp_path, task="imagenet", task__epochs=2)  # another budget does not complete it
    assert len(summaries()) == 1 and "base-to-novel-11 with tiny" in cli("leaderboard").stdout


def test_a_papers_recipe_is_a_protocol_of_its_own(tmp_path, own):
    plans = {name: build.plan("image-folder", own, name, recipe="paper") for name in TRAINED[1:6]}
    budgets = {name: plan.protocol.identity["budget"] for name, plan in plans.items()}
    expected = {"coop": (200, 32), "cocoop": (10, 1), "kgcoop": (100, 128), "maple": (5, 4), "promptsrc": (20, 4)}
    assert {name: (each["epochs"], each["batch_size"]) for name, each in budgets.items()} == expected
    matched = build.plan("image-folder", own).protocol
    assert matched.identity["budget"] == {"shots": 16, "epochs": 50, "batch_size": 32, "select": "last", "views": 4}
    assert (
        len({matched.key, *(plan.protocol.key for plan in plans.values())}) == 6 and budgets["coop"]["views"] == "fresh"
    )
    transfer = build.plan(
        "image-folder", own, "maple", recipe="paper", targets=f"x={build.class_folders(tmp_path / 'x')}", epochs=3
    )
    assert (transfer.jobs[0].options.depth, transfer.jobs[0].options.lr, transfer.task.budget.epochs) == (3, 0.0026, 3)
    imagenet, dtd = (
        build.plan(name, build.coop(tmp_path, STANDARD[name]), recipe="paper") for name in ("imagenet", "dtd")
    )
    assert imagenet.task.budget.epochs == 50 and imagenet.protocol.identity["suite"] == dtd.protocol.identity["suite"]
    for methods, message in {
        ("linear-probe",): "no published recipe for linear-probe",
        ("coop", "maple"): "one trained method",
    }.items():
        with pytest.raises(UsageError, match=message):
            run(methods, own, recipe="paper")


def test_a_limit_takes_from_both_halves_and_test_only_data_runs_zero_shot(own, tmp_path):
    plan = build.plan("image-folder", own, limit=5)
    assert [len(each.pictures) for each in plan.task.tests.values()] == [3, 2] and plan.protocol.partial
    test_only = build.image_folder(tmp_path / "test-only", sizes={"test": 2})
    assert run("zero-shot", test_only)[0]["budget"] is None
    with pytest.raises(UsageError, match="needs training data"):
        run("coop", test_only)


def test_wide_crops_cover_8_to_100_percent_of_the_area():
    across, down = np.meshgrid(np.arange(200), np.arange(200))
    picture, shares, flips = Image.fromarray(np.dstack([across, down, down]).astype(np.uint8)), [], 0
    for seed in range(300):
        view = np.asarray(resized_crop(picture, (200, 200), random.Random(seed))).astype(int)
        width, height = np.ptp(view[..., 0]) + 1, np.ptp(view[..., 1]) + 1
        assert 0.72 < width / height < 1.39
        shares.append(width * height / 200**2)
        flips += view[0, 0, 0] > view[0, -1, 0]
    assert 0.075 < min(shares) < 0.1 and max(shares) > 0.9 and 120 < flips < 180
    assert resized_crop(Image.new("RGB", (1, 900)), (8, 8), random.Random(0)).size == (8, 8)


def test_two_processes_train_and_score_as_one_does(own, tmp_path):
    command = "eval --method gapl --task image-folder --backbone tiny --seeds 0 --json --set task.epochs=4 --data"
    found = []
    for processes in (2, 1):
        result = builders.mmbench_process(
            *command.split(), own, "--processes", processes, "--db", tmp_path / f"{processes}.db"
        )
        assert result.returncode == 0, result.stderr
        found.append(json.loads(result.stdout)[0])
    assert found[0]["runs"][0]["training"]["loss"] == pytest.approx(found[1]["runs"][0]["training"]["loss"], abs=1e-4)
    assert found[0]["metrics"] == found[1]["metrics"] and found[0]["runs"][0]["hardware"]["processes"] == 2


def test_the_manuals_example_runs(shared_cache):
    page, scope = (Path(__file__).parents[2] / "docs/base-to-novel.md").read_text(), {}
    for code in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(code, scope)
    assert scope["rows"][0]["metrics"]["novel"]["mean"] > 40
