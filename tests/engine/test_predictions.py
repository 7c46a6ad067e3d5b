"""`eval --predictions`, `data export` and `score`."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fusion_builders
import mmbench
import quick
from builders import write_lines
from mmbench import UsageError

pytestmark = pytest.mark.usefixtures("shared_cache")


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def shuffle(path):
    if path.suffix == ".jsonl":
        return write_lines(path, random.Random(0).sample(rows := lines_of(path), len(rows)))
    arrays, rng = dict(np.load(path)), np.random.default_rng(0)
    rows, columns = map(rng.permutation, arrays["scores"].shape)
    arrays |= {name: each[rows][:, columns] for name, each in arrays.items() if each.ndim == 2}
    np.savez(path, **arrays | {"text_ids": arrays["text_ids"][rows], "item_ids": arrays["item_ids"][columns]})
    return path


@pytest.mark.parametrize(
    ("task", "method", "more"),
    [
        *((task, quick.METHODS[task], {}) for task in quick.FAMILIES),
        ("demo-retrieval", "gram:dam", {"method_rerank": 4, "method_matching_width": 64}),
        ("demo-base-to-novel", "linear-probe", {}),
    ],
)
def test_what_eval_writes_scores_the_same_also_when_shuffled(task, method, more, rows, tmp_path):
    (ours,) = rows(f"eval --method {method} --seeds 3,5", quick.words(task, **more), "--predictions", tmp_path / "p")
    files = [shuffle(path) for path in sorted((tmp_path / "p").iterdir(), reverse=True)]
    (theirs,) = rows("score --name mine", quick.words(task), *files)
    # A method's parts are not among its predictions.
    assert theirs["metrics"] == {name: each for name, each in ours["metrics"].items() if "_by_" not in name}
    assert (theirs["protocol"], theirs["seeds"], theirs["external"], ours["external"]) == (
        ours["protocol"],
        [3, 5],
        True,
        False,
    )
    metric = ["--metric base"] if method == "linear-probe" else []
    assert rows(f"compare mine {method} --task {task}", *metric)["difference"] == 0


def test_a_stored_run_is_scored_again_for_its_predictions_and_stays_as_it_is(rows, cli, tmp_path):
    command = f"eval --method lmf --seeds 0 {quick.words('demo-fusion')}"
    assert rows(command) == rows(command, "--predictions", tmp_path / "p") and len([*(tmp_path / "p").iterdir()]) == 1
    again = cli(command, "--predictions", tmp_path / "q").stderr
    assert "Training" not in again and "do not score" not in again
    assert "Every run is already" in cli(command, "--predictions", tmp_path / "p").stderr


@pytest.fixture
def scored(tmp_path):
    """Score a file on a demo task, and give the exported test table of that task."""

    class Scorer:
        def table(self, task, name="test"):
            self.task = task
            if not (tmp_path / task).exists():
                mmbench.export_data(task, tmp_path / task, settings=quick.settings(task))
            return lines_of(tmp_path / task / f"{name}.jsonl")

        def __call__(self, content, name="p.jsonl", **arguments):
            if isinstance(content, dict):
                np.savez(tmp_path / (name := "p.npz"), **content)
            elif isinstance(content, str):
                (tmp_path / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
            else:
                write_lines(tmp_path / name, content)
            (row,) = mmbench.score("mine", self.task, tmp_path / name, settings=quick.settings(self.task), **arguments)
            return row

    return Scorer()


def main_score(row):
    return row["metrics"][row["main_metric"]]["mean"]


def test_true_boxes_score_100_in_every_form(scored):
    truth = {row["id"]: row["boxes"][0] for split in ("val", "test") for row in scored.table("demo-grounding", split)}
    cells = [
        [name, *(str(float(box[index])).replace(".", ",") for index in (3, 2, 1, 0))] for name, box in truth.items()
    ]
    spreadsheet = "My boxes\n\nID;Y2;X2;Y1;X1\n" + "".join(f"{';'.join(line)}\n\n" for line in cells)
    pandas = ",id,box\n" + "".join(f'{n},{name},"{box}"\n' for n, (name, box) in enumerate(truth.items()))
    forms = [
        ([{"id": name, "box": box} for name, box in truth.items()],),
        ({"ids": [*truth], "boxes": [*truth.values()]},),
    ]
    for form in (*forms, (spreadsheet, "p.CSV"), (pandas, "p.csv")):
        assert scored(*form)["metrics"]["val_miou"]["mean"] == pytest.approx(100)
    with pytest.raises(UsageError, match="end before they begin"):
        scored([{"id": name, "box": [x, y, right - x, low - y]} for name, (x, y, right, low) in truth.items()])
    with pytest.raises(UsageError, match="must be in pixels"):
        scored([{"id": name, "box": [value / 200 for value in box]} for name, box in truth.items()])


def test_true_labels_score_100_and_the_exported_shots_are_those_trained_on(scored):
    test = scored.table("demo-base-to-novel")
    assert main_score(scored([row | {"label": row["label"].upper()} for row in test])) == 100
    with pytest.raises(UsageError, match="none of the classes"):  # a base class is no answer among the novel ones
        scored([row | {"label": test[0]["label"]} for row in test])
    with pytest.raises(UsageError, match=f"no label for: {test[0]['id']}"):
        scored([test[0] | {"label": None}, *test[1:]])
    (row,) = mmbench.evaluate("linear-probe", scored.task, seeds=[2], settings=quick.settings(scored.task))
    shots = scored.table(scored.task, "train-seed2")
    assert [each["id"] for each in shots] == [f"train/{name}" for name in row["runs"][0]["shots"]]
    assert all(Path(each["image"]).is_file() for each in shots)


def test_embeddings_score_by_their_cosine_and_equal_ones_tie(scored):
    texts, items = (scored.table("demo-retrieval", f"test-{side}") for side in ("texts", "items"))
    axes = {item["id"]: np.eye(len(items))[n] * (1 + n) + 0.1 for n, item in enumerate(items)}
    vectors = {name: each.tolist() for name, each in axes.items()} | {
        text["id"]: axes[text["item"]].tolist() for text in texts
    }
    header = "id," + ",".join(f"embedding_{n}" for n in range(len(items)))
    table = "\n".join([header, *(",".join(map(str, [name, *vector])) for name, vector in vectors.items())])
    arrays = {f"{side}_ids": [each["id"] for each in own] for side, own in (("text", texts), ("item", items))}
    arrays |= {f"{side}_embeddings": [vectors[name] for name in arrays[f"{side}_ids"]] for side in ("text", "item")}
    for form in (([{"id": name, "embedding": each} for name, each in vectors.items()],), (table, "p.csv"), (arrays,)):
        assert main_score(scored(*form)) == 100
    assert main_score(scored([{"id": name, "embedding": [0.3, 0.7]} for name in vectors])) == 0
    with pytest.raises(UsageError, match="NaN scores"):
        scored(arrays | {"scores": np.full((len(texts), len(items)), np.nan)})


def test_missing_extra_and_repeated_ids_are_all_listed_and_nothing_is_stored(scored, tmp_path):
    first, second, *others = scored.table("demo-fusion")
    with pytest.raises(UsageError) as error:
        scored([second, second, *others, first | {"id": "stray"}])
    assert all(
        f"1 {each}" in str(error.value)
        for each in (f"missing: {first['id']}", "extra: stray", f"repeated: {second['id']}")
    )
    with pytest.raises(UsageError, match="dtype=str"):
        scored({"ids": np.array(["a"], dtype=object), "labels": [1]})
    assert not (tmp_path / "results.db").exists()


def test_values_are_in_the_labels_own_unit(tmp_path):
    arrays = fusion_builders.own_arrays()
    arrays |= {name: 100.5 + 3 * each for name, each in arrays.items() if name.endswith("labels")}
    data = fusion_builders.save_npz(tmp_path / "own.npz", arrays)
    (ours,) = mmbench.evaluate("constant", "fusion", data=data, predictions=tmp_path / "p")
    (theirs,) = mmbench.score("mine", "fusion", [*(tmp_path / "p").iterdir()], data=data, deterministic=True)
    assert theirs["metrics"]["mse"] == ours["metrics"]["mse"] and theirs["ranked"]
    mmbench.export_data("fusion", tmp_path / "ids", data=data)
    test = lines_of(tmp_path / "ids/test.jsonl")
    assert [arrays["test/ids"][row["row"]] for row in test] == [row["id"] for row in test]
    shifted = write_lines(tmp_path / "a.jsonl", [row | {"value": row["value"] + 2} for row in test])
    assert mmbench.score("off", "fusion", shifted, data=data)[0]["metrics"]["mse"]["mean"] == 4
    with pytest.raises(UsageError, match="decimals or thousands"):
        mmbench.score("big", "fusion", write_lines(shifted, [row | {"value": "1,234"} for row in test]), data=data)


def test_new_seeds_join_a_name_and_new_predictions_never_mix_with_old(scored):
    right = scored.table("demo-fusion")
    wrong = [row | {"label": (row["label"] + 1) % 4} for row in right]
    first, both, anew = scored(right, seeds=[0]), scored(wrong, seeds=[1]), scored(wrong, seeds=[0])
    assert both["entry"] == first["entry"] != anew["entry"] and not first["ranked"]
    assert [row["metrics"]["accuracy"]["values"] for row in (both, anew)] == [[100, 0], [0]]
    assert [row["entry"] for row in mmbench.results()] == [anew["entry"]]
    assert scored(wrong, deterministic=True)["ranked"] and len(mmbench.results()) == 1


@pytest.mark.realdata
@pytest.mark.slow
def test_the_manuals_script_scores_as_zero_shot_does(shared, tmp_path, cli, rows):
    page = (Path(__file__).parents[2] / "docs/predictions.md").read_text()
    (script,), task = (
        re.findall(r"```python\n(.*?)```", page, re.DOTALL),
        ("--task flickr8k --limit 8 --data", shared / "data/flickr8k"),
    )
    assert len([line for line in script.splitlines() if line]) <= 10
    cli("data export", tmp_path / "ids", *task)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    (ours,) = rows("eval --method zero-shot --set backbone.precision=fp32", *task, "--predictions", tmp_path / "p")
    (theirs,) = rows("score --name mine --deterministic", *task, tmp_path / "siglip.npz")
    assert theirs["metrics"] == ours["metrics"]
    mine, (stored,) = np.load(tmp_path / "siglip.npz"), map(np.load, (tmp_path / "p").iterdir())
    texts, items = (
        mine[key] / np.linalg.norm(mine[key], axis=1, keepdims=True) for key in ("text_embeddings", "item_embeddings")
    )
    np.testing.assert_allclose(texts @ items.T, stored["scores"], atol=1e-4)
