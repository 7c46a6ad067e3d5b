"""mACH + JEPA (Hu et al., arXiv 2608.12748; the authors' code is github.com/inlmouse/MACH, which we follow).

Every cell of a feature pyramid predicts a box, and a logit for each expression. The best cell's box is the answer.

Departures from the paper, each explained in docs/mach.md:
- The pyramid's blocks are our own, and a backbone with one map gets coordinate channels.
- The teacher moves once for each optimiser step, and the loss is not multiplied by the batch size.
- From scratch, the head's gain starts higher.
- Negatives are other training expressions, and never a picture's own.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from mmbench import Expressions, GroundingBatch, GroundingContext, GroundingMethod, Pictures, UsageError
from mmbench.ops import full_precision, on_host, to_device
from mmbench_mach import spectra
from mmbench_mach.detection import Anchors, decode, detection_losses
from mmbench_mach.heads import ContrastiveHead, MachHead, Texts
from mmbench_mach.jepa import Jepa, box_masks
from mmbench_mach.network import Pyramid, box_tower, embedding_tower
from mmbench_mach.options import PAPER_TAU, MachOptions

_SIDE = 640  # the loss does not depend on the canvas's size, so it is always given the paper's


class MachJepa(GroundingMethod):
    options: MachOptions
    betas, cosine = (0.9, 0.95), True
    centres: Tensor
    strides: Tensor

    def __init__(self, options: MachOptions, context: GroundingContext) -> None:
        super().__init__(options, context)
        self.channels = channels = options.channels or min(768, context.token_width // 32 * 32)
        if not 0 < channels <= context.token_width or channels // 4 % options.heads:
            raise UsageError(
                f"method.channels ({channels}) must be from 32 to the text encoder's {context.token_width}, and "
                f"method.heads ({options.heads}) must divide a quarter of it."
            )
        levels, self.tower_width = options.levels or len(context.maps), options.tower_width or min(192, channels)
        coordinates = len(context.maps) == 1 if options.coordinates is None else options.coordinates
        self.pyramid = Pyramid(context.maps, levels, options.pyramid_width or min(192, channels), coordinates)
        widths, grids = self.pyramid.widths, self.pyramid.grids
        self.embeddings = nn.ModuleList(embedding_tower(width, self.tower_width, channels) for width in widths)
        self.boxes = nn.ModuleList(box_tower(width, options.bins) for width in widths)
        for name, tensor in Anchors.of(grids, _SIDE)._asdict().items():
            self.register_buffer(name, tensor, persistent=False)
        # What differs between the arms is built last, so that the rest starts alike in all of them.
        biases = [math.log(5 / (context.expressions * math.prod(grid))) for grid in grids]
        tau = PAPER_TAU if options.tau is None else options.tau
        self.heads = nn.ModuleList(
            MachHead(channels, options.heads, tau, bias)
            if options.head == "mach"
            else ContrastiveHead(channels, PAPER_TAU, bias)
            for bias in biases
        )
        heads = 4 if channels // 4 % 3 else 3
        self.streams = nn.ModuleList(
            Jepa(channels, heads, grid, shrink, options.noise)
            for grid, shrink in zip(grids, (4, 2, 1) if levels == 3 else (2,), strict=True)
            if options.jepa
        )

    def predict(self, pictures: Pictures, expressions: Expressions) -> Tensor:
        cells, box_logits = self._read(pictures)
        scores = self._scores(cells, self._texts(expressions.others if self.options.swap_text else expressions))
        best, owners = scores[expressions.by_picture[1]].argmax(dim=1), expressions.owners
        boxes = decode(box_logits[owners, best].float(), Anchors(self.centres[best], self.strides[best]))
        return pictures.to_pixels(boxes / _SIDE, owners)

    def loss(self, batch: GroundingBatch) -> Tensor:
        (cells, box_logits), texts, true = self._read(batch.pictures), self._texts(batch.expressions), _on_canvas(batch)
        with full_precision(self._scores(cells, texts), box_logits) as (scores, box_logits):
            anchors, asked = Anchors(self.centres, self.strides), batch.expressions.by_picture[1]
            boxes = to_device(_SIDE * true, scores.device)
            terms = detection_losses(scores, box_logits, anchors, boxes, batch.meant_by, asked)
        for level, (stream, own, grid) in enumerate(zip(self.streams, cells, self.pyramid.grids, strict=False)):
            masks = box_masks(true, on_host(batch.meant_by), asked.shape[1], grid)
            terms[self._named("jepa", level)] = self.options.alpha * stream(own, texts, masks)
        self.log(**terms)
        return torch.stack(list(terms.values())).sum()

    def after_step(self) -> None:
        for stream in self.streams:
            assert isinstance(stream, Jepa)
            stream.follow(self.options.momentum)

    def diagnose(self, held_out: Callable[[], Iterator[GroundingBatch]]) -> dict[str, float | Sequence[float]]:
        covariances, sentences = [spectra.Covariance() for _ in self.heads], []
        for batch in held_out():
            for covariance, cells in zip(covariances, self._read(batch.pictures)[0], strict=True):
                covariance.add(cells.flatten(0, 1)[:, None])
            sentences.append(self._texts(batch.expressions).sentences[:, 0])
        found: dict[str, float | Sequence[float]] = {}
        for level, covariance in enumerate(covariances):
            name, matrix = self._named("features", level), covariance.matrix()
            found |= spectra.described(name, matrix)
            found[f"{name}_rank_bound"] = min(self.tower_width, self.channels, covariance.count - 1)
            along_texts = spectra.capacity(matrix, torch.cat(sentences)).mean()
            found[f"{name}_text_capacity"] = float(along_texts / matrix.diagonal().mean().clamp_min(1e-300))
        return found | (self._gradient_test(held_out) if self.options.gradient_draws else {})

    def _gradient_test(self, held_out: Callable[[], Iterator[GroundingBatch]]) -> dict[str, float | Sequence[float]]:
        """On one picture of the first held-out batch: that whose mask is nearest to half of it."""
        batch, found = next(held_out()), dict[str, float | Sequence[float]]()
        texts, true = self._texts(batch.expressions), _on_canvas(batch)
        for level, (stream, cells) in enumerate(zip(self.streams, self._read(batch.pictures)[0], strict=False)):
            assert isinstance(stream, Jepa)
            masks = box_masks(true, on_host(batch.meant_by), texts.mask.shape[1], stream.grid)
            row = [int((masks.sum(dim=(1, 2)) * (~masks).sum(dim=2).amin(dim=1)).argmax())]
            own = Texts._make(each[row] for each in texts)
            for name, matrix in spectra.gradient_covariances(
                stream, cells[row], own, masks[row], self.options.gradient_draws
            ).items():
                found |= spectra.described(self._named(f"gradient_{name}", level), matrix)
        return found

    def _named(self, name: str, level: int) -> str:
        return f"{name}_level{level + 1}" if len(self.heads) > 1 else name

    def _read(self, pictures: Pictures) -> tuple[list[Tensor], Tensor]:
        """Each level's embeddings X (B, P, C), and the (B, A, 4, bins) box logits of all levels."""
        levels = self.pyramid(pictures.maps)
        cells = [tower(level).flatten(2).mT for tower, level in zip(self.embeddings, levels, strict=True)]
        sides = [tower(level).flatten(2).mT for tower, level in zip(self.boxes, levels, strict=True)]
        return cells, torch.cat(sides, dim=1).unflatten(2, (4, -1))

    def _texts(self, expressions: Expressions) -> Texts:
        features, rows = expressions.features, expressions.by_picture[0]
        assert features.tokens is not None and features.token_mask is not None
        # A negative padding cuts. A projected sentence vector may be narrower than the tokens, and is filled up.
        tokens, sentences = (
            normalize(pad(each, (0, self.channels - each.shape[-1])), dim=-1)
            for each in (features.tokens, features.pooled)
        )
        return Texts(tokens[rows], features.token_mask[rows], sentences[rows])

    def _scores(self, cells: Sequence[Tensor], texts: Texts) -> Tensor:
        return torch.cat([head(own, texts) for head, own in zip(self.heads, cells, strict=True)], dim=2)


def _on_canvas(batch: GroundingBatch) -> Tensor:
    """The true boxes, on the host."""
    return batch.pictures.to_canvas(on_host(batch.boxes), torch.arange(len(batch.boxes))[:, None])
