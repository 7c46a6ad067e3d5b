"""Chains of checkpoints, and papers' recipes."""

import json

import pytest

import builders
import fusion_builders
import mmbench
import quick
from mmbench import UsageError, registry
from mmbench.engine import plan
from mmbench.engine.origin import Kept
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request
from mmbench_gram.method import Gram

pytestmark = pytest.mark.usefixtures("shared_cache")
VARIANTS = {
    "demo-retrieval": {"task_epochs": 1},
    "demo-grounding": {"task_test_items": 3, "task_epochs": 1},
    "demo-base-to-novel": {"task_protocol": "domains", "task_epochs": 1},
    "demo-fusion": {"task_test_items": 13, "task_epochs": 1},
}


def kept(row, tmp_path, run=0):
    return Kept.read(tmp_path / "results.db.weights" / row["runs"][run]["training"]["weights"])


@pytest.mark.parametrize("task", VARIANTS)
def test_weights_are_scored_on_a_variant_and_fine_tuned_there(task, tmp_path):
    method, variant = quick.METHODS[task], quick.settings(task, **VARIANTS[task])
    (home,) = mmbench.evaluate(method, task, seeds=[4], settings=quick.settings(task))
    source = kept(home, tmp_path)
    (again,) = mmbench.evaluate(method, task, checkpoint=source.path, settings=quick.settings(task))
    (scored,) = mmbench.evaluate(method, task, checkpoint=home["entry"][:8], settings=variant)
    assert quick.values(again) == quick.values(home) and scored["protocol"] != home["protocol"]
    (tuned,) = mmbench.evaluate(method, task, init_from=source.path, seeds=[4, 5], settings=variant)
    (fresh,) = mmbench.evaluate(method, task, seeds=[4], settings=variant)
    assert (
        tuned["entry"] != fresh["entry"]
        and tuned["runs"][0]["training"]["loss"] != fresh["runs"][0]["training"]["loss"]
    )
    for row, key in ((scored, "checkpoint"), (tuned, "init")):
        assert row["conditions"][key]["protocol"] == home["protocol"]
        assert {run["checkpoint"]["checksum"] for run in row["runs"]} == {source.checksum}
    assert kept(tuned, tmp_path).origin.lineage == [home["protocol"]]
    assert set(source.seen()) <= set(kept(tuned, tmp_path).seen())
    assert mmbench.compare(f"{method} init={task}", method, task)["differs"]["init"] == [task, "none"]


def test_fine_tuning_begins_exactly_where_the_checkpoint_ended(tmp_path):
    task, settings = "demo-fusion", quick.settings("demo-fusion", task_epochs=6)
    (home,) = mmbench.evaluate("lmf", task, seeds=[0, 1], settings=settings | {"method.rank": 3})
    (tuned,) = mmbench.evaluate("lmf", task, init_from=task, settings=settings | {"method.lr": 1e-30})
    assert quick.values(tuned) == quick.values(home) and tuned["options"]["rank"] == 3
    with pytest.raises(UsageError, match="and no 2"):
        mmbench.evaluate("lmf", task, init_from=home["entry"], seeds=[2], settings=settings)


def own(tmp_path, name, change=lambda key, array: array, swap=False):
    arrays = {key: change(key, array) for key, array in fusion_builders.own_arrays().items()}
    names = {"train": "test", "test": "train"} if swap else {}
    arrays = {
        f"{names.get(split := key.split('/')[0], split)}/{key.split('/')[1]}": each for key, each in arrays.items()
    }
    return {"task": "fusion", "data": fusion_builders.save_npz(tmp_path / f"{name}.npz", arrays)}


def test_fusion_weights_keep_their_own_scaling_and_refuse_what_they_have_seen(tmp_path):
    def values(key, array):
        return array * 2.5 if key.endswith("labels") else array

    def other_training(key, array):
        return 7 * values(key, array) if key in ("train/audio", "train/labels") else values(key, array)

    settings = {"task.epochs": 2, "task.select": "last", "task.noise": "off"}
    (home,) = mmbench.evaluate(
        "lmf", **own(tmp_path, "a", values), seeds=[0], settings=settings | {"task.standardise": True}
    )
    (away,) = mmbench.evaluate("lmf", **own(tmp_path, "b", other_training), checkpoint="fusion", settings=settings)
    assert away["metrics"]["mse"] == home["metrics"]["mse"]
    for how in ("checkpoint", "init_from"):
        with pytest.raises(UsageError, match="trained or selected on 12 of these test items"):
            mmbench.evaluate("lmf", **own(tmp_path, "c", values, swap=True), **{how: "fusion"})
    with pytest.raises(UsageError, match="target=regression, but this data has classification"):
        mmbench.evaluate("lmf", **own(tmp_path, "d"), checkpoint="fusion")
    (tuned,) = mmbench.evaluate("lmf", **own(tmp_path, "d"), init_from="fusion", seeds=[0], settings=settings)
    assert any("start afresh" in each for each in tuned["runs"][0]["notes"])


def test_tuned_towers_are_never_dropped():
    task, settings = "demo-retrieval", quick.settings("demo-retrieval", task_epochs=1)
    mmbench.evaluate("clip", task, seeds=[0], settings=settings)
    with pytest.raises(UsageError, match="tuned with full, which heads would undo"):
        mmbench.evaluate("clip", task, init_from=task, settings=settings | {"method.tuning": "heads"})


@pytest.mark.realdata
def test_weights_from_the_resplit_are_refused_on_the_whole_list(shared):
    arguments = {"backbone": "tiny", "settings": {"task.frames": 1, "task.epochs": 1, "task.modalities": "subtitle"}}
    mmbench.evaluate("clip", "msrvtt", data=shared / "data/msrvtt/resplit", seeds=[0], max_steps=1, **arguments)
    with pytest.raises(UsageError, match="trained or selected on 500 of these test items"):
        mmbench.evaluate("clip", "msrvtt", data=shared / "data/msrvtt", checkpoint="msrvtt", **arguments)


@pytest.mark.parametrize(("task", "method"), quick.METHODS.items())
def test_each_papers_recipe_trains_on_stand_in_encoders(task, method, cli):
    sizes = [
        f"--set task.{key}={value}" for key, value in registry.installed().task(task).quick.items() if "items" in key
    ]
    command = [f"eval --method {method} --task {task} --recipe paper --seeds 0 --max-steps 2 --backbone tiny", *sizes]
    text = cli(*command, "--set method.weight_decay=0.5").stdout
    (row,), spec = mmbench.results(), registry.installed().method(method, registry.installed().task(task).family)
    assert row["runs"][0]["training"]["steps"] == 2 and "Beside the paper" in text
    assert spec.departures and all(each in text for each in spec.departures)
    assert ("method.weight_decay is 0.5, not" in text) == (method in ("holistic", "mach-jepa"))
    assert ("stands in for" in text) == (method in ("gram", "holistic", "mach-jepa"))


def test_grams_recipe_has_its_protocol_its_rates_and_the_reported_scores(tmp_path, cli, monkeypatch):
    for split, numbers in (("train", range(6)), ("test", range(6, 10))):
        clips = [builders.clip(tmp_path / f"d/videos/video{n}.mp4", n, sound=n != 9).stem for n in numbers]
        builders.write_json(
            tmp_path / f"d/descs_ret_{split}.json", [{"video_id": c, "desc": f"see {c}"} for c in clips]
        )
    groups, optimizer = [], Gram.optimizer
    monkeypatch.setattr(Gram, "optimizer", lambda *given: groups.append(made := optimizer(*given)) or made)
    command = "eval --method gram --task msrvtt --recipe paper --backbone tiny --seeds 0 --data", tmp_path / "d"
    text, (row,) = cli(*command).stdout, json.loads(cli(*command, "--json").stdout)
    assert {group["initial_lr"] for group in groups[0][0].param_groups} == {2e-5, 5e-7}
    assert (row["n"], row["conditions"]["rerank"], row["budget"]["epochs"]) == (3, 50, 4)
    assert "64.0" in text.partition("Beside the paper")[2] and "3 test items" in " ".join(row["recipe"]["departures"])


def test_a_recipe_never_shares_a_protocol_with_a_run_that_has_other_options():
    def planned(recipe, **changes):
        settings = quick.settings("demo-grounding", **changes)
        return make_plan(Request(["mach-jepa"], "demo-grounding", backbone="tiny", settings=settings, recipe=recipe))

    assert planned("paper").protocol.key != planned(None).protocol.key
    assert planned("paper", method_lr="0.002", method_tau="-1.0").recipe == planned("paper").recipe


def test_a_recipe_names_the_published_encoders(monkeypatch):
    seen = []
    monkeypatch.setattr(plan, "Backbone", lambda name, options, *_: seen.append((name, options.image)) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        make_plan(Request(["mach-jepa"], "refcoco", recipe="paper"))
    assert seen == [("qwen3-vl", "dinov3-convnext")]
