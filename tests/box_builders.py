"""Small grounding datasets in each layout, and small random models for them."""

import pickle
import string

import numpy as np
import torch
from PIL import Image

import mmbench
from builders import write_json
from mmbench.engine.plan import make_plan
from mmbench.engine.request import Request

SIZES = {"train": 6, "val": 3, "testA": 2, "testB": 2}


def scene(number):
    """A picture's size, never square, and each of its two objects' box (x, y, w, h) and sentences."""
    size = (40 + 9 * (number % 7), 90 - 5 * (number % 3) + number // 21)
    objects = [
        ([2.5, 3 + number % 4, 14.1, 30], [f"left thing {number}", f"the first of {number}"]),
        ([size[0] - 18, 40, 16, 25.3], [f"right thing {number}"]),
    ]
    return size, objects


def file_name(number):
    return f"COCO_train2014_{number:012d}.jpg"


def numbered(sizes, start=1):
    return list(enumerate((split for split, size in sizes.items() for _ in range(size)), start))


def draw(folder, number):
    (width, height), objects = scene(number)
    pixels = np.random.default_rng(number).integers(60, size=(height, width, 3), dtype=np.uint8)
    for channel, ((x, y, w, h), _) in enumerate(objects):
        pixels[int(y) : int(y + h), int(x) : int(x + w), channel] = 250
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path := folder / file_name(number))
    return path


def image_entry(number, **fields):
    (width, height), _ = scene(number)
    return {"id": number, "file_name": file_name(number), "width": width, "height": height} | fields


def mdetr(root, name="refcoco", sizes=SIZES, start=1, file="finetune_{}_{}.json", quality=None):
    contents = {split: {"images": [], "annotations": [], "categories": []} for split in sizes}
    for number, split in numbered(sizes, start):
        draw(root / "train2014", number)
        for box, texts in scene(number)[1]:
            for text in texts:
                row = len(contents[split]["images"])
                contents[split]["images"].append(image_entry(number, id=row, caption=text))
                marked = {"caption_quality": quality(text)} if quality else {}
                contents[split]["annotations"].append({"id": row, "image_id": row, "bbox": box} | marked)
    for split, content in contents.items():
        write_json(root / "annotations" / file.format(name, split), content)
    return root


def refer(root, name="refcoco", sizes=SIZES):
    instances, refs = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}, []
    for number, split in numbered(sizes):
        draw(root / "images" / "mscoco" / "images" / "train2014", number)
        instances["images"].append(image_entry(number))
        for box, texts in [*scene(number)[1], ([20, 70, 5, 5], [])]:
            ann = len(instances["annotations"])
            instances["annotations"].append({"id": ann, "image_id": number, "bbox": box, "category_id": 1})
            sentences = [{"sent": text, "raw": f"{text.upper()}!", "tokens": text.split()} for text in texts]
            ref = {"ann_id": ann, "image_id": number, "split": split, "file_name": "no_such_file.jpg"}
            refs += [ref | {"sentences": sentences}] * bool(texts)
    write_json(root / name / "instances.json", instances)
    (root / name / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=0))
    return root


def detections(root, numbers=range(50, 56), captions=False, name="boxes.json"):
    """A COCO detection file. With `captions`, it is in O365-Caption's form."""
    content = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "Block"}]}
    for number in numbers:
        draw(root / "images", number)
        content["images"].append(image_entry(number))
        for box, texts in scene(number)[1]:
            annotation = {"id": len(content["annotations"]), "image_id": number, "bbox": box, "category_id": 7}
            content["annotations"].append(annotation | ({"caption": texts[0].title()} if captions else {}))
    return write_json(root / name, content)


def plan(task, data, method="mean-box", limit=None, **settings):
    settings = {f"task.{name}": value for name, value in settings.items()}
    return make_plan(Request([method], task, data, "tiny", settings=settings, limit=limit))


def true_box(text):
    return next([x, y, x + w, y + h] for (x, y, w, h), texts in scene(int(text.split()[-1]))[1] if text in texts)


def answering(change=lambda box, text: box):
    """A plugin that knows the true boxes."""

    class Oracle(mmbench.GroundingMethod):
        def predict(self, pictures, expressions):
            return [change(true_box(text), text) for text in expressions.texts]

    return Oracle


def random_models(root, tokenizer_folder):
    import transformers as tf

    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokenizer, letters = (
        tf.AutoTokenizer.from_pretrained(tokenizer_folder),
        2 * len(string.ascii_lowercase + string.digits),
    )
    text = small | {"vocab_size": letters + 2, "bos_token_id": letters, "eos_token_id": letters + 1}
    vision = small | {"image_size": 32, "patch_size": 8}
    config = tf.OwlViTConfig(
        text_config=text | {"max_position_embeddings": 16}, vision_config=vision, projection_dim=32
    )
    owl = tf.OwlViTForObjectDetection(config)
    with torch.no_grad():
        for parameter in [*owl.box_head.parameters(), *owl.class_head.dense0.parameters()]:
            parameter.normal_(std=0.15)
        for parameter in [*owl.class_head.logit_shift.parameters(), *owl.class_head.logit_scale.parameters()]:
            parameter.normal_(std=0.01)
        for matrix in (each for each in owl.owlvit.text_model.parameters() if each.ndim > 1):
            matrix.normal_(std=0.5)  # so that the text matters
    qwen = text | {"num_key_value_heads": 1, "head_dim": 16}
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}
    eyes = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    stages, pictures = {"hidden_sizes": [8, 16, 24, 32], "depths": [1] * 4}, tf.ConvNextImageProcessorPil()
    built = {
        "owlvit": (owl, tf.OwlViTProcessor(tf.OwlViTImageProcessorPil(size={"height": 32, "width": 32}), tokenizer)),
        "resnet": (tf.ResNetForImageClassification(tf.ResNetConfig(embedding_size=8, **stages)), pictures),
        "convnext": (tf.ConvNextModel(tf.ConvNextConfig(**stages)), pictures),
        "dinov3_convnext": (tf.DINOv3ConvNextModel(tf.DINOv3ConvNextConfig(**stages)), pictures),
        "qwen3": (tf.Qwen3Model(tf.Qwen3Config(**qwen)), tokenizer),
        "qwen3_vl": (
            tf.Qwen3VLForConditionalGeneration(
                tf.Qwen3VLConfig(text_config=qwen | rope, vision_config=eyes | {"deepstack_visual_indexes": []})
            ),
            tokenizer,
        ),
    }
    for name, parts in built.items():
        for part in parts:
            part.save_pretrained(root / name)
    return {name: root / name for name in built}
