"""A trained picture encoder, written so that other programs can load it."""

import json
import tempfile
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmbench.backbones.features import Features
from mmbench.backbones.resolve import Backbone
from mmbench.backbones.towers import ImageTower
from mmbench.backbones.trainable import PartReader, merge_adapters
from mmbench.console import note
from mmbench.engine.checkpoints import Trained
from mmbench.engine.weights import restore_kept
from mmbench.errors import UsageError
from mmbench.media.sampling import Sampling
from mmbench.options import TRAINABLE
from mmbench.runtime import Runtime
from mmbench.tasks.retrieval.embedding import Embedder
from mmbench.tasks.retrieval.inputs import InputsByTuning, Material, TrainableInputs

Format = Literal["transformers", "torch"]


class PictureEncoder(nn.Module):
    """(B, H, W, 3) bytes to the method's embeddings and the patch states."""

    def __init__(self, model: Embedder, tower: ImageTower) -> None:
        super().__init__()
        self.method, self.tower, self._name, self._own_top = model.method, tower, model.modalities[0], model.needs.trunk

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if self._own_top:
            vectors, states = self.method.read_pictures(self.tower.trunk_states(pixels))
        else:
            vectors, states, _ = self.tower(pixels, None)
            vectors = normalize(vectors, dim=1)
        features = Features(vectors, torch.ones_like(pixels[:, 0, 0, 0], dtype=torch.bool))
        return self.method.embed_items({self._name: features})[self._name].pooled, states


def export_encoder(trained: Trained, backbone: Backbone, folder: Path, form: Format, branch: str | None) -> None:
    """Write the first of the seeds. The folder appears whole or not at all."""
    origin, needs = trained.origin, trained.options.needs()
    if origin.family != "retrieval" or list(origin.shape["towers"].values()) != ["image"] or needs.tokens:
        raise UsageError(f"{origin.method} does not embed a picture on its own, so it has no such encoder to export.")
    if branch is not None and (form == "torch" or not needs.trunk):
        raise UsageError("--branch chooses among a method's branches for --format transformers. Leave it out.")
    if form == "transformers" and origin.tuning not in TRAINABLE and not needs.trunk:
        raise UsageError(f"{origin.method} left the towers of {origin.backbone} as they were. Use --format torch.")
    model, tower = _restored(trained, backbone)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch, torch.no_grad():
        (draft := Path(scratch, "draft")).mkdir()
        if form == "torch":
            _write_program(PictureEncoder(model, tower), draft)
        else:
            if needs.trunk:
                model.method.write_top(branch)
            elif any(parameter.ndim > 1 for parameter in model.method.parameters()):
                note(f"The layers that {origin.method} adds after the towers are left out. --format torch has them.")
            tower.save(draft)
        about = origin.model_dump(mode="json") | {"branch": branch, "size": tower.size, "short_side": tower.short_side}
        (draft / "mmbench.json").write_text(json.dumps(about, indent=2))
        draft.rename(folder)


def _restored(trained: Trained, backbone: Backbone) -> tuple[Embedder, ImageTower]:
    origin, runtime = trained.origin, Runtime("fp32")
    material = Material({"image": "image"}, {}, Sampling(), 1, 1)
    inputs = InputsByTuning(material, backbone, runtime).get(origin.tuning, trained.options, ["image"])
    if origin.tuning not in TRAINABLE:  # with no data to read their widths from, the towers themselves are asked
        towers = nn.ModuleDict({"text": inputs.tower(None), "image": inputs.tower("image")})
        inputs = TrainableInputs(material, backbone, towers, PartReader(material.sampling, runtime, 0))
    method = trained.choice.spec.load()
    model = Embedder(method, trained.options, inputs, ["image"], origin.shape["caption_kinds"], origin.seed)
    restore_kept(model, model.towers, trained.seeds[origin.seed])
    merge_adapters(model.towers)
    return model.to("cpu").eval().requires_grad_(False), inputs.tower("image")


def _write_program(encoder: PictureEncoder, folder: Path) -> None:
    example = torch.zeros(2, *reversed(encoder.tower.size), 3, dtype=torch.uint8)
    program = torch.export.export(encoder, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    # Stack traces would put this machine's paths into the file.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "encoder.pt2")
