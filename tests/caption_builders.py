"""Captioned pictures, shards, small random vision-language models and a stand-in for their server."""

import base64
import io
import json
import string
import tarfile
import threading
import time
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from builders import write_json, write_lines
from picture_builders import picture

KINDS = ["name", "look", "place"]


def captions(number):
    return [f"thing {number}", f"a view of {number} moves", f"word {number % 5}"]


def caption_file(folder, splits, start=0, name="captions.jsonl", **fields):
    """`splits` gives each split's size. A split of None leaves the column out."""
    rows = []
    for number, split in enumerate((split for split, size in splits.items() for _ in range(size)), start):
        picture(folder / "pictures" / f"{number}.png", number)
        row = {"image": f"pictures/{number}.png", "caption": captions(number), "kinds": KINDS} | fields
        rows.append({key: value for key, value in (row | {"split": split}).items() if value is not None})
    return write_lines(folder / name, rows)


def karpathy(root, name="flickr8k", splits=(("train", 6), ("val", 3), ("test", 4)), folder="images", stem="{}000000_a"):
    images = []
    for number, split in enumerate((split for split, size in splits for _ in range(size)), 100):
        picture(root / folder / (file := f"{stem.format(number)}.jpg"), number)
        sentences = [{"raw": f"photo {number} seen {place}", "tokens": []} for place in range(5)]
        images.append({"filename": file, "split": split, "sentences": sentences})
    write_json(root / f"dataset_{name}.json", {"images": images, "dataset": name})
    return root


def tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def shard_members(folder, numbers, plain=False):
    members = {}
    for number in numbers:
        ending = "png" if number % 2 else "JPG"
        members[f"{number:04d}.{ending}"] = picture(folder / "loose" / f"{number}.{ending}", number).read_bytes()
        if plain:
            members[f"{number:04d}.txt"] = f"thing {number}".encode()
        else:
            members[f"{number:04d}.json"] = json.dumps({"caption": captions(number), "kinds": KINDS}).encode()
    return members


def shards(folder, sizes=(9, 7, 8), plain=False):
    starts = [sum(sizes[:place]) for place in range(len(sizes))]
    for place, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        tar(folder / f"{place:03d}.tar", shard_members(folder, range(start, start + size), plain))
    return folder


def random_captioners(root):
    """SmolVLM's architecture, LLaVA's, and a model that reads only text."""
    import transformers as tf
    from tokenizers import Tokenizer, models, pre_tokenizers

    markers = ["<pad>", "<s>", "</s>", "<unk>", "<image>", "<fake_token_around_image>", "<end_of_utterance>"]
    words = [*markers, "<global-img>", *string.ascii_letters]
    turn = "{% if m.content is string %}{{ m.content }}{% else %}{% for c in m.content %}"
    turn += "{{ '<image>' if c.type == 'image' else c.text }}{% endfor %}{% endif %}"
    template = "<s>{% for m in messages %}U" + turn + "{% endfor %}A"

    def tokenizer():
        core = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, [], unk_token="<unk>"))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        names = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), markers, strict=False))
        return tf.PreTrainedTokenizerFast(tokenizer_object=core, extra_special_tokens=words[4:8], **names)

    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    text = small | ids | {"model_type": "llama", "vocab_size": len(words), "initializer_range": 0.5}
    vision = small | {"image_size": 32, "patch_size": 8, "initializer_range": 0.5}
    config = tf.Idefics3Config(text_config=dict(text), vision_config=dict(vision), image_token_id=4, pad_token_id=0)
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    smol = tf.Idefics3Processor(tf.Idefics3ImageProcessorPil(**sizes), tokenizer(), 4, chat_template=template)
    pictures = tf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    llava = tf.LlavaProcessor(pictures, tokenizer(), 8, "default", template, num_additional_image_tokens=1)
    llava_config = tf.LlavaConfig(vision_config=dict(vision), text_config=dict(text), image_token_index=4)
    (reader := tokenizer()).chat_template = template
    built = {
        "idefics3": (tf.Idefics3ForConditionalGeneration(config), smol),
        "llava": (tf.LlavaForConditionalGeneration(llava_config), llava),
        "llama": (tf.LlamaForCausalLM(tf.LlamaConfig(**{k: v for k, v in text.items() if k != "model_type"})), reader),
    }
    for name, (model, processor) in built.items():
        model.generation_config.update(suppress_tokens=[0, 1, 3, 4, 5, 6, 7], begin_suppress_tokens=[2], **ids)
        model.save_pretrained(root / name)
        processor.save_pretrained(root / name)
    return {name: root / name for name in built}


class Served:
    """What the stand-in server has seen. `reply(request number, prompt)` may return (status, body) to misbehave."""

    def __init__(self, reply, delay):
        self.reply, self.delay, self.url = reply, delay, ""
        self.asked, self.keys, self.busy, self.most_busy, self.lock = [], set(), 0, 0, threading.Lock()


def completion(text, finish="stop"):
    return 200, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish}]})


@contextmanager
def chat_server(reply=lambda number, prompt: None, delay=0.0, port=0):
    served = Served(reply, delay)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            content, seen = body["messages"][0]["content"], 0
            if isinstance(content, list):
                seen = zlib.crc32(base64.b64decode(content[0]["image_url"]["url"].partition(",")[2]))
            prompt = content[-1]["text"] if seen else content
            with served.lock:
                served.asked.append((body["model"], seen, prompt))
                served.keys.add(self.headers["Authorization"])
                served.busy += 1
                number, served.most_busy = len(served.asked), max(served.most_busy, served.busy)
            time.sleep(served.delay)
            usual = completion(f"{body['model']} saw {seen} for {zlib.crc32(prompt.encode())}")
            status, text = served.reply(number, prompt) or usual
            with served.lock:
                served.busy -= 1
            self.send_response(status if self.path == "/v1/chat/completions" else 404)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        server.handle_error = lambda *_: None  # clients that time out or are killed hang up
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        served.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield served
        finally:
            server.shutdown()
