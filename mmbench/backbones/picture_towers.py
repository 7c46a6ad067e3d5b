"""The picture towers of SigLIP and CLIP, around their transformers models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor, nn

from mmbench.backbones.blocks import LORA_TARGETS, finishing_only
from mmbench.backbones.loading import quietly
from mmbench.backbones.tops import AttentionTop, Block, ClassTokenTop
from mmbench.backbones.towers import ImageTower


class Vision(ImageTower):
    lora_targets = LORA_TARGETS

    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any, whole: Sequence[Any]) -> None:
        """`whole` has the model with both its towers, and its tokeniser."""
        self._to_save = (*whole, processor)
        side = model.config.image_size
        short_side = processor.size.get("shortest_edge")
        resample = Image.Resampling(int(processor.resample))
        super().__init__((side, side), processor.image_mean, processor.image_std, short_side, resample)
        self.model, self.projection = model, projection
        self.width, self.token_width = width, model.config.hidden_size

    @property
    def blocks(self) -> Sequence[nn.Module]:
        return self.model.encoder.layers

    def forward(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        output = self.model(pixel_values=self.normalise(values).to(self.model.dtype))
        return self.projection(output.pooler_output), output.last_hidden_state, None

    def save(self, folder: Path) -> None:
        with quietly():
            for part in self._to_save:
                part.save_pretrained(folder)


class ClipVision(Vision):
    @property
    def entry(self) -> nn.Module:
        return self.model.pre_layrnorm

    def vectors(self, values: Tensor, lengths: Tensor | None) -> Tensor:
        with finishing_only(self.blocks[-1], slice(1)):
            return super().vectors(values, lengths)

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """As in MaskCLIP, each patch goes through the last block's value and output maps alone."""
        last, seen = self.model.encoder.layers[-1].self_attn, []
        with last.v_proj.register_forward_hook(lambda _, __, output: seen.append(output)):
            pooled = self(values, lengths)[0]
        return pooled, self.projection(self.model.post_layernorm(last.out_proj(seen[0][:, 1:]))), None

    def with_cells(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        pooled, tokens, _ = self(values, lengths)
        return pooled, self.model.post_layernorm(tokens[:, 1:]), None

    def trunk_states(self, values: Tensor) -> Tensor:
        return self.model.embeddings(self.normalise(values).to(self.model.dtype))[:, 1:]

    def top(self) -> ClassTokenTop:
        def opened(layer: Any) -> Block:
            def attend(states: Tensor, mask: Tensor | None) -> Tensor:
                bias = None if mask is None else mask[None, None]
                return states + layer.self_attn(hidden_states=layer.layer_norm1(states), attention_mask=bias)[0]

            return Block(
                attend, nn.Sequential(layer.layer_norm2, layer.mlp.fc1, layer.mlp.activation_fn), layer.mlp.fc2
            )

        model, embeddings = self.model, self.model.embeddings
        return ClassTokenTop(
            embeddings.class_embedding,
            lambda: embeddings.position_embedding.weight[0],
            model.pre_layrnorm,
            [opened(layer) for layer in self.blocks],
            nn.Sequential(model.post_layernorm, self.projection),
        )


class SiglipVision(Vision):
    def __init__(self, model: Any, projection: nn.Module, width: int, processor: Any, whole: Sequence[Any]) -> None:
        super().__init__(model, projection, width, processor, whole)
        # The head's attention puts positions first. Unless that is contiguous, torch copies a frozen weight for every
        # position, which takes as long as the rest of the tower.
        model.head.register_forward_pre_hook(lambda _, tokens: tokens[0].transpose(0, 1).contiguous().transpose(0, 1))

    def with_patches(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        """Each patch goes through the pooling head as a sequence of one, where attention passes its value on."""
        (pooled, tokens, _), head = self(values, lengths), self.model.head
        weight, bias = head.attention.in_proj_weight.chunk(3)[2], head.attention.in_proj_bias.chunk(3)[2]
        attended = head.attention.out_proj(nn.functional.linear(tokens, weight, bias))
        return pooled, attended + head.mlp(head.layernorm(attended)), None

    def trunk_states(self, values: Tensor) -> Tensor:
        model = self.model
        states = model.encoder(inputs_embeds=model.embeddings(self.normalise(values).to(model.dtype)))
        return model.post_layernorm(states.last_hidden_state)

    def with_trunk(self, values: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, None]:
        return self(values, lengths)

    with_cells = with_trunk

    def top(self) -> AttentionTop:
        head = self.model.head
        expand = nn.Sequential(head.layernorm, head.mlp.fc1, head.mlp.activation_fn)
        return AttentionTop(head.probe, head.attention, expand, head.mlp.fc2)
