"""The `task.*` options of the retrieval family."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from mmbench.media.sampling import Sampling
from mmbench.options import Options, Place, Template


class RetrievalOptions(Options):
    modalities: tuple[str, ...] | None = Field(
        None, description="such as video,audio; by default all the data has, or one that the backbone aligned"
    )
    frames: int = Field(8, ge=1, le=512, description="frames a clip")
    frame_rule: Literal["segments", "per-second"] = Field(
        "segments", description="segments (the middle of equal runs, as in GRAM) or per-second (as in CLIP4Clip)"
    )
    resize: Literal["backbone", "crop", "squash"] = Field("backbone", description="backbone (its own), crop or squash")
    audio_windows: int = Field(1, ge=1, le=64, description="stretches of sound a clip, as long as the encoder takes")
    max_seconds: float | None = Field(None, gt=0, description="use only the start of each clip")
    long_texts: Literal["cut", "mean"] = Field(
        "cut", description="for a text that the encoder cannot hold: cut it, or take the mean of its pieces"
    )
    train: Place | None = Field(
        None, description="other training pictures: a JSON Lines file, WebDataset shards, or a hub repository of them"
    )
    captions: Literal["all", "first"] = Field("all", description="all or first: which test captions are queries")
    gallery: Literal["full", "audio-only-subset"] = Field(
        "full", description="full, or audio-only-subset for only the test clips with sound"
    )
    missing: Literal["error", "skip", "mask"] = Field(
        "error", description="for absent or broken files: error, skip the item, or mask that modality"
    )
    epochs: int = Field(30, ge=1, le=100_000, description="an epoch shows each item once, with one of its captions")
    batch_size: int = Field(128, ge=2, description="over all processes together")
    select: Literal["best", "last"] = Field("best", description="keep the best epoch on validation data, or the last")
    views: int | None = Field(
        None,
        ge=1,
        le=64,
        description="fixed training views, the first plain; by default 1, or new ones for lora and full",
    )

    @field_validator("modalities", mode="before")
    @classmethod
    def _split_names(cls, value: Any) -> Any:
        if value is None:
            return None
        names = re.split(r"[,+]", value.strip("[]")) if isinstance(value, str) else value
        # Text is always the query, so naming it changes nothing.
        cleaned = ["_".join(str(name).strip(" \"'").casefold().split()) for name in names]
        if not (chosen := tuple(name for name in cleaned if name not in ("", "text"))):
            raise ValueError("name at least one modality besides text")
        return chosen

    @property
    def sampling(self) -> Sampling:
        return Sampling(
            self.frames, self.frame_rule, self.resize, self.audio_windows, self.max_seconds, long_texts=self.long_texts
        )


class DatasetOptions(RetrievalOptions):
    annotations: Place | None = Field(None, description="the folder of the splits, or one file that lists test items")
    videos: Place | None = Field(None, description="the folder of video files, if it is not found by its name")
    audios: Place | None = Field(None, description="the folder of sound files; without one, the videos' own tracks")
    images: Place | None = Field(None, description="the folder of pictures; by default any below the dataset's")
    hub: Place | None = Field(None, description="another hub copy: owner/name, owner/name@revision, or its folder")


class ClassOptions(DatasetOptions):
    template: Template = Field("{}", description="the text that stands for a class, with {} for its name")


class DemoOptions(RetrievalOptions):
    train_items: int = Field(640, ge=2, le=1000, description="generated training clips")
    val_items: int = Field(100, ge=2, le=200, description="generated validation clips")
    test_items: int = Field(200, ge=1, le=300, description="generated test clips")


class CaptionsDemoOptions(RetrievalOptions):
    train_items: int = Field(1000, ge=2, le=50_000, description="generated training scenes")
    val_items: int = Field(100, ge=2, le=5000, description="generated validation scenes")
    test_items: int = Field(200, ge=1, le=5000, description="generated test scenes")
