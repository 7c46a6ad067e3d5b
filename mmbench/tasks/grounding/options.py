"""The `task.*` options of the grounding family."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from mmbench.options import Options, Place, listed

Names = Annotated[tuple[Place, ...], BeforeValidator(listed), Field(min_length=1)]


class GroundingOptions(Options):
    train: Names | None = Field(None, description="other training data: COCO-style files or dataset names, with commas")
    candidates: Annotated[Literal["free", "true"], BeforeValidator(lambda value: str(value).lower())] = Field(
        "free", description="free, or true to hand methods the annotated boxes, which is a far easier protocol"
    )
    missing: Literal["error", "skip"] = Field("error", description="for a broken picture or box: error, or skip it")
    overlap: Literal["error", "drop"] = Field(
        "error", description="for a training picture that is also tested on: error, or drop it from training"
    )
    size: int | None = Field(
        None, ge=32, le=2048, multiple_of=32, description="a convolutional backbone's input: 640, or 96 for tiny"
    )
    expressions: int = Field(20, ge=1, le=1000, description="for a training picture: its own, filled up with others'")
    epochs: int = Field(30, ge=1, le=100_000, description="an epoch shows each picture once")
    batch_size: int = Field(16, ge=1, description="pictures, over all processes together")
    select: Literal["best", "last"] = Field("best", description="keep the best epoch on held-out pictures, or the last")


class FileOptions(GroundingOptions):
    images: Place | None = Field(None, description="the folder of pictures, if it is not in or beside the data's")
    box_format: Literal["xywh", "xyxy"] = Field("xywh", description="of your own files: xywh as in COCO, or xyxy")


class DatasetOptions(FileOptions):
    labels: Literal["original", "cleaned"] = Field("original", description="original, or Ref-L4's cleaned test labels")
    targets: Names | None = Field(None, description="other datasets to test on too, such as refcoco+,refcocog, or all")
    supervision: Literal["auto", "none", "mixed", "fine-tuned"] = Field(
        "auto", description="how much RefCOCO data task.train holds; auto goes by dataset names and COCO ids"
    )
    hub: Place | None = Field(None, description="another hub copy: owner/name, owner/name@revision, or its folder")


class DemoOptions(GroundingOptions):
    train_items: int = Field(640, ge=2, le=50_000, description="generated training scenes")
    test_items: int = Field(60, ge=1, le=5000, description="generated scenes in each of val and test")
