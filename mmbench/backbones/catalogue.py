"""The built-in backbones."""

from mmbench.specs import BackboneSpec

TINY_SHAPES = BackboneSpec(
    name="tiny-shapes",
    target="mmbench.backbones.tiny_shapes:load_tiny_shapes",
    description="tiny, pre-trained on first use on generated pictures of coloured shapes",
    towers=("text", "image"),
    trains_itself=True,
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
        description="BERT: text only, for fusion tasks with raw text",
        towers=("text",),
        model_type="bert",
        default_model="google-bert/bert-base-uncased",
        encodes_words=True,
    ),
    BackboneSpec(
        name="tiny",
        target="mmbench.backbones.tiny:load_tiny",
        description="Small towers without pretrained weights, which train from scratch",
        towers=("text", "image", "audio"),
        encodes_words=True,
    ),
    TINY_SHAPES,
)

# The model that supplies a tower which the chosen backbone lacks.
STAND_INS = {"image": "siglip", "audio": "whisper"}
