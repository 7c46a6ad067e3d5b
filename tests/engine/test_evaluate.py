"""Methods given as classes, as in a notebook, through the public API."""

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import builders
import mmbench
from mmbench import MethodSpec, MMBenchError, RetrievalMethod, UsageError
from mmbench.engine import training
from mmbench.leaderboard.store import Store
from mmbench.ops import contrastive_loss
from mmbench.storage.locations import database_path
from mmbench.tasks.retrieval.trial import RetrievalTrial


@pytest.fixture
def evaluate(manifest):
    def run(method, seeds=(0,), backbone="tiny", force=False, limit=None, **settings):
        settings = {"task.epochs": 2, "task.frames": 1} | {k.replace("__", "."): v for k, v in settings.items()}
        arguments = {"seeds": seeds, "backbone": backbone, "force": force, "limit": limit, "settings": settings}
        return mmbench.evaluate(method, "retrieval", data=manifest, **arguments)

    return run


def stored_runs():
    store = Store(database_path(None))
    return [run for protocol in store.protocols() for entry in store.entries(protocol) for run in store.runs(entry)]


def kept_weights(row):
    return load_file(Store(database_path(None)).weights_folder / row["runs"][0]["training"]["weights"])


class Scaled(RetrievalMethod):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.scale = nn.Parameter(torch.ones(()))
        self.register_buffer("epoch", torch.zeros(()))

    def loss(self, batch):
        return contrastive_loss(self.scale * self.score(batch.texts, batch.items))

    def after_epoch(self, epoch):
        self.epoch.fill_(epoch)


def test_a_constant_scorer_gets_no_recall(evaluate):
    class Constant(RetrievalMethod):
        def score(self, texts, items):
            return torch.full((len(texts), len(items["video"])), -0.5)

    (row,) = evaluate(Constant)
    means = {name: metric["mean"] for name, metric in row["metrics"].items()}
    assert (means["t2v_r1"], means["v2t_r1"], means["t2v_r5"], means["t2v_medr"], means["v2t_medr"]) == (0, 0, 0, 7, 13)
    assert (row["diagnostics"]["t2v_ties"], row["diagnostics"]["t2v_r1_optimistic"]) == (14, 100)


def test_the_order_of_the_inputs_gives_nothing_away():
    class Diagonal(RetrievalMethod):
        def score(self, texts, items):
            return torch.eye(len(texts), len(items["video"]))

    settings = {"task.train_items": 2, "task.val_items": 2, "task.test_items": 60}
    assert (
        mmbench.evaluate(Diagonal, "demo-retrieval", seeds=[0], settings=settings)[0]["metrics"]["t2v_r1"]["mean"] < 10
    )


@pytest.mark.parametrize(
    ("score", "message"),
    [(lambda s: s.index_fill(0, torch.tensor([3]), torch.nan), "NaN"), (lambda s: s.T, r"shape \(14, 7\)")],
)
def test_bad_scores_are_an_error_and_store_nothing(evaluate, score, message):
    class Bad(RetrievalMethod):
        def score(self, texts, items):
            return score(super().score(texts, items))

    with pytest.raises(MMBenchError, match=message):
        evaluate(Bad)
    assert not stored_runs()


def test_a_diverged_loss_is_an_error_and_stores_nothing(evaluate):
    class Diverges(Scaled):
        def loss(self, batch):
            return super().loss(batch) + torch.inf

    with pytest.raises(MMBenchError, match="not finite in epoch 1"):
        evaluate(Diverges)
    assert not stored_runs()


@pytest.mark.parametrize(
    ("curve", "select", "expected"), [([1, 5, 5, 2], "best", 1), ([9, 5, 6, 7], "best", 0), ([9, 5, 6, 2], "last", 3)]
)
def test_the_selected_epoch_is_the_one_tested_and_kept(evaluate, monkeypatch, curve, select, expected):
    tested = []
    monkeypatch.setattr(RetrievalTrial, "validate", lambda trial: curve[int(trial.method.epoch)])

    class Watched(Scaled):
        def embed_items(self, items):
            tested.append(int(self.epoch))
            return items

    (row,) = evaluate(Watched, task__epochs=3, task__select=select)
    assert row["runs"][0]["training"]["selected_epoch"] == tested[-1] == kept_weights(row)["method.epoch"] == expected


def test_each_epoch_shows_every_training_item_once_and_no_other(evaluate):
    seen, gallery = [], []

    class Watched(Scaled):
        def prepare(self, data):
            gallery.extend(data.items["video"].pooled.tolist())

        def loss(self, batch):
            seen.append(batch.items["video"].pooled.tolist())
            return super().loss(batch)

    evaluate(Watched, method__tuning="heads", task__batch_size=5, task__epochs=1)
    assert [len(batch) for batch in seen] == [4] * 4
    assert sorted(vector for batch in seen for vector in batch) == sorted(gallery)


def test_a_method_can_fit_itself(evaluate):
    class LeastSquares(RetrievalMethod):
        def fit(self, train, validation):
            texts, items = train.pairs.T
            inputs, targets = train.items["video"].pooled[items], train.texts.pooled[texts]
            self.register_buffer("map", torch.linalg.pinv(inputs) @ targets)
            self.register_buffer("sizes", torch.tensor([len(train.pairs), len(validation.pairs)]))

        def embed_items(self, items):
            return {"video": items["video"].with_pooled(items["video"].pooled @ self.map)}

    (row,) = evaluate(LeastSquares)
    assert kept_weights(row)["method.sizes"].tolist() == [32, 12] and row["conditions"]["tuning"] == "heads"


def test_finished_runs_are_not_repeated_and_seeds_add_up(evaluate, monkeypatch):
    trained, train = [], training.Training.run
    monkeypatch.setattr(
        training.Training, "run", lambda self, label: trained.append(self.trial.seed) or train(self, label)
    )
    (two,), (three,), (one,) = (evaluate("gram", seeds) for seeds in ([0, 1], [2, 1, 0], [1]))
    assert trained == [0, 1, 2]
    assert [row["seeds"] for row in (two, three, one)] == [[0, 1], [0, 1, 2], [1]]
    assert three["runs"][:2] == two["runs"] and three["ranked"] and not one["ranked"]
    (again,) = evaluate("gram", [1], force=True)
    assert trained == [0, 1, 2, 1] and len(stored_runs()) == 3
    assert (
        again["runs"][0]["training"]["loss"] == one["runs"][0]["training"]["loss"] != two["runs"][0]["training"]["loss"]
    )
    assert again["metrics"] == one["metrics"]


def test_other_options_make_another_entry(evaluate):
    default, spelled_out, changed = (
        evaluate("gram", **s)[0] for s in ({}, {"method__lr": 2e-3}, {"method__lr": "1e-2"})
    )
    assert default["entry"] == spelled_out["entry"] != changed["entry"]
    assert (default["changed"], changed["changed"]) == ({}, {"lr": 0.01})


def test_a_class_is_run_afresh_because_its_surroundings_may_have_changed(evaluate):
    sign = [1]

    class Signed(RetrievalMethod):
        def score(self, texts, items):
            return sign[0] * super().score(texts, items)

    first = evaluate(Signed)[0]["metrics"]["t2v_meanr"]["mean"]
    sign[0] = -1
    assert evaluate(Signed)[0]["metrics"]["t2v_meanr"]["mean"] == pytest.approx(8 - first)


def test_a_loss_that_would_never_be_trained_is_an_error(evaluate):
    with pytest.raises(UsageError, match="needs TrainingOptions"):
        evaluate(MethodSpec(name="mine", family="retrieval", target=Scaled))
    with pytest.raises(UsageError, match="the class itself"):
        evaluate(nn.Linear(1, 1))


def test_a_limit_marks_the_result_partial(evaluate):
    whole, generous, part = (evaluate("zero-shot", limit=limit)[0] for limit in (None, 99, 3))
    assert whole == generous and not whole["partial"]
    assert part["partial"] and part["n"] == 6 and part["protocol"] != whole["protocol"]


@pytest.mark.parametrize("backbone", ["siglip", "clip", "clap"])
def test_tuning_modes_start_alike_and_train_what_they_say(evaluate, models, backbone):
    settings = {"task__select": "last", "backbone__precision": "fp32", "task__epochs": 1, "task__batch_size": 8}
    settings |= {"task__modalities": "audio" if backbone == "clap" else "video,audio", "backbone": models[backbone]}
    if backbone != "clap":
        settings["backbone__audio"] = str(models["whisper"])
    found = {mode: evaluate("gram:cosine", method__tuning=mode, **settings)[0] for mode in ("heads", "lora", "full")}
    towers = {
        mode: {k: v for k, v in kept_weights(row).items() if k.startswith("towers.")} for mode, row in found.items()
    }
    counts = [row["runs"][0]["parameters"] for row in found.values()]
    assert not towers["heads"] and counts == sorted(set(counts))
    moved = {name.split(".")[1] for name, tensor in towers["lora"].items() if "lora_B" in name and tensor.any()}
    assert moved == {name.split(".")[1] for name in towers["full"]} >= {"text", "audio"}
    assert not any(tensor.any() for name, tensor in towers["full"].items() if name.endswith("num_batches_tracked"))
    assert not any("base_layer" in name for name in towers["lora"])
    means = [kept_weights(row)["method.item_heads.0.mean"] for row in found.values()]
    torch.testing.assert_close(means[1:], [means[0]] * 2, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16), ("fp32", torch.float32)]
)
def test_training_runs_in_the_chosen_precision_and_scores_stay_float32(evaluate, precision, dtype):
    dtypes = set()

    class Watched(Scaled):
        def loss(self, batch):
            dtypes.add(((batch.texts.pooled @ batch.texts.pooled.T).dtype, self.score(batch.texts, batch.items).dtype))
            return super().loss(batch)

    (row,) = evaluate(Watched, backbone__precision=precision, method__clip_norm=1, task__epochs=1)
    assert dtypes == {(dtype, torch.float32)} and row["runs"][0]["precision"] == precision


def test_cut_texts_are_counted_and_mentioned(manifest, tmp_path):
    records = [{"video": str(manifest.with_name(f"c{n}.mp4")), "caption": "word " * n * 30} for n in (1, 2, 3)]
    (row,) = mmbench.evaluate(
        "zero-shot", "retrieval", data=builders.write_lines(tmp_path / "m.jsonl", records), backbone="tiny"
    )
    assert row["diagnostics"]["truncated_captions"] == 1
    assert "Some caption texts were cut to the text encoder's length: 1 in test." in row["runs"][0]["notes"]
