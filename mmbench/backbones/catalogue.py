"""The built-in backbones."""

from mmbench.specs import BackboneSpec

TINY_SHAPES = BackboneSpec(
    name="tiny-shapes",
    target="mmbench.backbones.tiny_shapes:load_tiny_shapes",
    description="tiny, pre-trained on first use on generated pictures of coloured shapes",
    towers=("text", "image"),
    trains_itself=True,
    map_size=96,
)


def _convolutional(name: str, title: str, model: str) -> BackboneSpec:
    return BackboneSpec(
        name=name,
        target="mmbench.backbones.separate:load_convolutional",
        description=f"{title}: pictures only, beside a text model",
        towers=("image",),
        model_type=name.replace("-", "_"),
        default_model=model,
        map_size=640,
        padded=True,
    )


def _qwen(name: str, title: str, model: str) -> BackboneSpec:
    return BackboneSpec(
        name=name,
        target="mmbench.backbones.separate:load_qwen3",
        description=f"{title}: text only",
        towers=("text",),
        model_type=name.replace("-", "_"),
        default_model=model,
    )


BACKBONES = (
    BackboneSpec(
        name="siglip",
        target="mmbench.backbones.loaders:load_siglip",
        description="SigLIP: text and pictures",
        towers=("text", "image"),
        model_type="siglip",
        default_model="google/siglip-base-patch16-224",
        from_scratch=True,
    ),
    BackboneSpec(
        name="clip",
        target="mmbench.backbones.loaders:load_clip",
        description="CLIP: text and pictures",
        towers=("text", "image"),
        model_type="clip",
        default_model="openai/clip-vit-base-patch16",
        from_scratch=True,
    ),
    BackboneSpec(
        name="clap",
        target="mmbench.backbones.loaders:load_clap",
        description="CLAP: text and sound",
        towers=("text", "audio"),
        model_type="clap",
        default_model="laion/clap-htsat-unfused",
    ),
    BackboneSpec(
        name="whisper",
        target="mmbench.backbones.loaders:load_whisper",
        description="Whisper's encoder: sound only, beside another backbone",
        towers=("audio",),
        model_type="whisper",
        default_model="openai/whisper-tiny",
    ),
    BackboneSpec(
        name="bert",
        target="mmbench.backbones.loaders:load_bert",
        description="BERT: text only, for raw text in fusion or beside a picture model",
        towers=("text",),
        model_type="bert",
        default_model="google-bert/bert-base-uncased",
        encodes_words=True,
    ),
    BackboneSpec(
        name="owlvit",
        target="mmbench.backbones.detector:load_owlvit",
        description="OWL-ViT: the detector of the grounding baselines",
        towers=("text", "image"),
        model_type="owlvit",
        default_model="google/owlvit-base-patch32",
        detects=True,
    ),
    _convolutional("dinov3-convnext", "DINOv3's ConvNeXt", "facebook/dinov3-convnext-tiny-pretrain-lvd1689m"),
    _convolutional("convnext", "ConvNeXt", "facebook/convnext-tiny-224"),
    _convolutional("resnet", "ResNet", "microsoft/resnet-50"),
    _qwen("qwen3", "Qwen3", "Qwen/Qwen3-Embedding-0.6B"),
    _qwen("qwen3-vl", "Qwen3-VL's language model", "Qwen/Qwen3-VL-Embedding-2B"),
    BackboneSpec(
        name="timm",
        target="mmbench.backbones.other_libraries:load_timm",
        description="Any timm model, by hub id or folder: pictures only; needs the extra",
        towers=("image",),
        model_type="timm",
        default_model="timm/resnet50.a1_in1k",
    ),
    BackboneSpec(
        name="open-clip",
        target="mmbench.backbones.other_libraries:load_open_clip",
        description="Any open_clip model, by hub id or folder: pooled vectors only; needs the extra",
        towers=("text", "image"),
        model_type="open_clip",
        default_model="timm/ViT-B-16-SigLIP",
        weights=("open_clip_model.safetensors", "open_clip_pytorch_model.bin"),
        settings=("open_clip_config.json",),
    ),
    BackboneSpec(
        name="tiny",
        target="mmbench.backbones.tiny:load_tiny",
        description="Small towers without pretrained weights, which train from scratch",
        towers=("text", "image", "audio"),
        map_size=96,
        encodes_words=True,
    ),
    TINY_SHAPES,
)

# The model that supplies a tower which the chosen backbone lacks.
STAND_INS = {"image": "siglip", "audio": "whisper"}
STAND_IN_DETECTOR = "owlvit"
