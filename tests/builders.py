"""Small real files for tests: clips, sound, manifests and transformers models."""

import json
import string
import subprocess
import sys
import wave

import numpy as np
import torch

from mmbench.tasks.retrieval.demo import write_clip


def tone(frequency=440, seconds=0.5, rate=16_000):
    return (0.4 * np.sin(2 * np.pi * frequency * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


def clip(path, seed=0, sound=True, frames=4):
    """A clip whose content depends on `seed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    pictures = rng.integers(0, 256, (frames, 4, 4, 3), dtype=np.uint8).repeat(8, axis=1).repeat(12, axis=2)
    write_clip(path, pictures, tone(rng.uniform(200, 3000)) if sound else None, 4, 16_000)
    return path


def wav(path, sound, rate=16_000):
    """`sound` is (samples,) or (samples, channels)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if sound.ndim == 1 else sound.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())
    return path


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def clip_manifest(folder):
    records = []
    for number, split in enumerate(["train"] * 16 + ["val"] * 6 + ["test"] * 7):
        clip(folder / f"c{number}.mp4", number, sound=number % 5 != 0)
        captions = [f"thing {number} moves", f"a view of thing {number}"]
        subtitle = f"word {number} is said" if number % 4 else ""
        records.append(
            {"id": f"c{number}", "split": split, "caption": captions, "video": f"c{number}.mp4", "subtitle": subtitle}
        )
    return write_lines(folder / "manifest.jsonl", records)


def mmbench_process(*arguments, **keywords):
    command = [sys.executable, "-m", "mmbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **keywords)


def random_models(root):
    import sentencepiece
    import transformers as tf

    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = small | {"image_size": 32, "patch_size": 8}
    letters = string.ascii_lowercase + string.digits
    folders = {}

    def save(name, *parts):
        folders[name] = root / name
        for part in parts:
            part.save_pretrained(folders[name])

    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = tf.CLIPTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[])
    ids = {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1, "pad_token_id": len(words) - 1}
    text = small | ids | {"vocab_size": len(words), "max_position_embeddings": 24}
    model = tf.CLIPModel(tf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16))
    pictures = tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    save("clip", model, tf.CLIPProcessor(pictures, tokenizer))

    sentences = [" ".join(letters), "a view of thing moves word is said"] * 5
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_prefix=str(root / "pieces"), vocab_size=40, minloglevel=2
    )
    tokenizer = tf.SiglipTokenizer(str(root / "pieces.model"), model_max_length=24)
    text = small | {"vocab_size": 64, "max_position_embeddings": 24, "bos_token_id": None, "eos_token_id": None}
    model = tf.SiglipModel(tf.SiglipConfig(text_config=text, vision_config=vision))
    save("siglip", model, tokenizer, tf.SiglipImageProcessorPil(size={"height": 32, "width": 32}))

    words = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", *letters]
    tokenizer = tf.RobertaTokenizer(vocab={word: index for index, word in enumerate(words)}, merges=[])
    text = small | {"vocab_size": len(words), "max_position_embeddings": 34}
    audio = {
        "depths": [1, 1, 1, 1],
        "num_attention_heads": [1, 1, 2, 2],
        "patch_embeds_hidden_size": 4,
        "hidden_size": 32,
    }
    model = tf.ClapModel(tf.ClapConfig(text_config=text, audio_config=audio, projection_dim=16))
    save("clap", model, tf.ClapProcessor(tf.ClapFeatureExtractor(truncation="rand_trunc"), tokenizer))

    layers = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in
              {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()}  # fmt: skip
    ids = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0, "decoder_start_token_id": 0}
    config = tf.WhisperConfig(d_model=24, vocab_size=8, max_source_positions=100, **layers, **ids)
    save("whisper", tf.WhisperModel(config), tf.WhisperFeatureExtractor(chunk_length=2))

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", *letters, *(f"##{each}" for each in letters)]
    tokenizer = tf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    save("bert", tf.BertModel(tf.BertConfig(**small, vocab_size=len(words), max_position_embeddings=40)), tokenizer)
    return folders
