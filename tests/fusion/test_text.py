import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import fusion_builders as build
import mmbench
from mmbench import UsageError
from mmbench.backbones.loaders import load_bert
from mmbench.backbones.words import TrainableWords
from mmbench.runtime import Runtime

QUICK = {"task.epochs": 2, "task.select": "last", "method.layers": 1}


def test_a_word_is_the_mean_of_berts_states_for_its_tokens(models):
    tower, words = load_bert(models["bert"], torch.float32)["text"], ["good", "abc", "", "bad"]
    tokenizer, model = (
        kind.from_pretrained(models["bert"]) for kind in (transformers.AutoTokenizer, transformers.BertModel)
    )
    states = model(**tokenizer("good abc bad", return_tensors="pt")).last_hidden_state[0]
    texts = [["bad"] * 9, words, []]
    _, by_word, empty = TrainableWords(tower, Runtime("fp32"), True, None).states(texts)
    torch.testing.assert_close(
        by_word.cpu(), torch.stack([states[1], states[2:5].mean(dim=0), 0 * states[0], states[5]])
    )
    by_token = TrainableWords(tower, Runtime("fp32"), False, 8)
    torch.testing.assert_close(by_token.states(texts)[1].cpu(), states)
    assert empty.shape == (0, 32) and len(by_token.states(texts)[0]) == 8 and by_token.truncated(texts) == 1


def test_frozen_text_is_encoded_once_with_its_typos(tmp_path, models, cli):
    data = build.save_pickle(tmp_path / "dev.pkl", build.misa())
    command = "eval --task mosi --seeds 0 --set task.epochs=1 --data", data, "--backbone", models["bert"]
    assert "Encoding text" in cli(*command, "--method constant --method gramformer").stderr
    assert "Encoding" not in cli(*command, "--method late-fusion").stderr
    table = cli("leaderboard").stdout
    assert table.count("mosi with bert") == 1 and "not typos" not in table and "allow no verdict" in table


class Records(mmbench.FusionMethod):
    def fit(self, train, validation):
        Records.seen = [train.inputs.streams]

    def fuse(self, streams):
        Records.seen.append(streams)
        return streams["text"].values[:, 0, :1]


@pytest.mark.parametrize("layout", ["misa", "mmsa"])
def test_encoded_text_stays_aligned_with_the_other_streams_even_with_typos(tmp_path, models, layout):
    content = build.misa(range(20)) if layout == "misa" else build.mmsa()
    if layout == "mmsa":
        content["test"]["raw_text"] = ["splendid"] * 7  # more tokens than the file has steps
    data = build.save_pickle(tmp_path / "file.pkl", content)
    (row,) = mmbench.evaluate(Records, "mosi", data=data, backbone=models["bert"], seeds=[0])
    whole = [streams for streams in Records.seen if all(stream.present.all() for stream in streams.values())]
    assert len(whole) == 38 and all(torch.equal(each["text"].mask, each["audio"].mask) for each in whole)
    assert (
        row["robustness"]["noise"]["text"] == "typos"
        and len({each["text"].values[..., 0].sum().item() for each in whole}) > 3
    )
    assert any("7 samples is cut" in note for note in row["runs"][0]["notes"]) == (layout == "mmsa")


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_bert_is_fine_tuned_where_the_data_has_text(tmp_path, models, tuning):
    data = build.save_pickle(tmp_path / "file.pkl", build.mmsa(aligned=False))
    settings = QUICK | {"method.tuning": tuning, "backbone.precision": "fp32"}
    (row,) = mmbench.evaluate("gramformer", "mosi", data=data, backbone=models["bert"], seeds=[0], settings=settings)
    (stored,) = mmbench.evaluate("gramformer", "mosi", data=data, seeds=[0], settings=QUICK)
    assert row["protocol"] == stored["protocol"] and (
        row["conditions"]["backbone"],
        stored["conditions"]["backbone"],
    ) == ("bert", "")
    kept = safetensors.torch.load_file(tmp_path / "results.db.weights" / row["runs"][0]["training"]["weights"])
    query = "encoder.layer.0.attention.self.query"
    if tuning == "lora":
        assert kept[f"towers.text.model.{query}.lora_B.default.weight"].any() and not any(
            "embeddings" in k for k in kept
        )
    else:
        before = safetensors.torch.load_file(models["bert"] / "model.safetensors")[f"{query}.weight"]
        moved = (kept[f"towers.text.model.{query}.weight"] - before).abs().max()
        assert 1e-5 < moved < 1e-4 and row["options"]["encoder_lr"] == 2e-5


def test_own_sentences_are_learned_from_scratch_with_tiny(tmp_path):
    arrays = build.own_arrays({"train": 64, "valid": 16, "test": 16})
    for split in build.SIZES:
        arrays[f"{split}/text"] = np.array(["a bad film", "what a good film it is"])[arrays[f"{split}/labels"]]
    arrays["train/text"][0] = ""
    data, settings = build.save_npz(tmp_path / "own.npz", arrays), {"task.epochs": 6, "method.hidden": 16}
    (row,) = mmbench.evaluate("unimodal:text", "fusion", data=data, backbone="tiny", seeds=[0], settings=settings)
    assert row["metrics"]["accuracy"]["mean"] == 100 and row["conditions"]["tuning"] == "full"


def test_a_backbone_that_cannot_serve_is_explained(tmp_path, models, cli):
    features, words = (
        build.save_pickle(tmp_path / f"{make.__name__}.pkl", make()) for make in (build.multibench, build.misa)
    )
    with pytest.raises(UsageError, match="has features and no raw text"):
        mmbench.evaluate("gramformer", "mosi", data=features, settings={"method.tuning": "full"})
    with pytest.raises(UsageError, match="cannot give a vector for each word"):
        mmbench.evaluate("gramformer", "mosi", data=words, backbone=models["siglip"])
    assert "so tiny is not used" in cli("eval --method constant --task mosi --backbone tiny --data", features).stderr
