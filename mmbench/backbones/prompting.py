"""Learned prompts inside frozen towers. Hooks put them in, so each model's own forward pass does the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmbench.backbones.passes import Run, in_passes
from mmbench.backbones.towers import ImageTower, Part, TextTower, Tower
from mmbench.errors import UsageError
from mmbench.ops import to_device
from mmbench.runtime import Runtime

_USUAL_DEVIATION = 0.02  # of CLIP's word embeddings, roughly, and of the papers' random prompts


class FrozenTowers:
    """A backbone's text and image towers, loaded on first use. Results are float32, and prompts get gradients."""

    def __init__(self, load: Callable[[Any], Any], runtime: Runtime) -> None:
        self._load, self._runtime = load, runtime
        self._parts: dict[tuple[str, int, str], Part] = {}
        self._plain: dict[str, Tensor] = {}

    @cached_property
    def text(self) -> TextTower:
        return self._load("text").requires_grad_(False)

    @cached_property
    def image(self) -> ImageTower:
        return self._load("image").requires_grad_(False)

    @property
    def scale(self) -> float:
        """What the backbone multiplies its cosines by."""
        return self.text.logit_scale

    def tokens(self, phrase: str) -> Tensor:
        """The ids of a phrase, without start and end markers."""
        if not phrase.strip():
            return torch.zeros(0, dtype=torch.long)
        part, (before, after) = self.text.prepare(phrase), self.text.markers
        if part.truncated:
            raise UsageError(f"The text encoder cannot hold all of {phrase!r}. Shorten it.")
        return part.values[before : part.length - after]

    def plain_texts(self, texts: Sequence[str]) -> Tensor:
        """(N, D) features without prompts, not normalised. Each text is encoded once."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._plain]:
            with torch.no_grad():
                features = self._texts([self._part("", 0, text) for text in new], lambda *_: ExitStack(), [])
            self._plain.update(zip(new, features, strict=True))
        return torch.stack([self._plain[text] for text in texts])

    def prompted_texts(
        self, phrase: str, names: Sequence[str], context: Tensor, deep: Sequence[Tensor] = (), ending: str = "."
    ) -> Tensor:
        """Unit features of `phrase name.`, in which `context` (n, w) stands for the first n tokens: (C, D).

        A context of (B, n, w) gives (B, C, D). `deep` has (n, w) for the input of each later block, from the second.
        """
        distinct = {name: index for index, name in enumerate(dict.fromkeys(names))}
        contexts, start = context.reshape(-1, *context.shape[-2:]), self.text.markers[0]
        parts = [self._part(phrase, context.shape[-2], name + ending) for name in distinct]

        @contextmanager
        def prompted(rows: slice, learned: Sequence[Tensor]) -> Iterator[None]:
            own = learned[0][torch.arange(rows.start, rows.stop, device=context.device) // len(parts)]
            with ExitStack() as hooks:
                embedding = self.text.word_embedding
                hooks.enter_context(embedding.register_forward_hook(lambda _, __, out: _overwritten(out, start, own)))
                for block, prompts in zip(self.text.blocks[1:], learned[1:], strict=False):
                    hooks.enter_context(_before(block, partial(_overwritten, start=start, prompts=prompts)))
                yield

        features = normalize(self._texts(parts * len(contexts), prompted, [contexts, *deep]), dim=1)
        order = to_device([distinct[name] for name in names], features.device)
        return features.view(*context.shape[:-2], len(parts), -1)[..., order, :]

    def prompted_images(self, pixels: Tensor, prompts: Sequence[Tensor]) -> Tensor:
        """(B, D) unit features. `prompts` has (n, w) for each block from the first; they follow the patches."""
        tower = self.image

        def run(rows: slice, prompts: Sequence[Tensor]) -> Tensor:
            with ExitStack() as hooks:
                if prompts:
                    count = len(prompts[0])
                    hooks.enter_context(_before(tower.entry, lambda x: _overwritten(x, x.shape[1], prompts[0])))
                    for block, own in zip(tower.blocks[1:], prompts[1:], strict=False):
                        hooks.enter_context(_before(block, partial(_overwritten, start=-count, prompts=own)))
                    # Pooling must see the patches only.
                    hooks.enter_context(tower.blocks[-1].register_forward_hook(lambda _, __, out: out[:, :-count]))
                return tower.vectors(pixels[rows], None)

        return normalize(self._in_passes(tower, len(pixels), run, prompts), dim=1)

    def _part(self, phrase: str, learned: int, rest: str) -> Part:
        """The tokens of the phrase, with more places if more are learned than it has, and then those of `rest`."""
        if (phrase, learned, rest) not in self._parts:
            lead, whole, start = self.tokens(phrase), self.text.prepare(rest), self.text.markers[0]
            spare = self.tokens("x")[-1:].repeat(max(0, learned - len(lead)))
            ids = torch.cat([whole.values[:start], lead, spare, whole.values[start:]])
            if whole.truncated or len(ids) > self.text.max_length:
                raise UsageError(
                    f"{rest!r} and its prompt need more than the text encoder's {self.text.max_length} tokens. "
                    "Shorten the class name or the context."
                )
            self._parts[phrase, learned, rest] = Part(ids, len(ids))
        return self._parts[phrase, learned, rest]

    def _texts(self, parts: Sequence[Part], prompted: Callable[..., Any], prompts: Sequence[Tensor]) -> Tensor:
        tower, device = self.text, self._runtime.device

        def run(rows: slice, prompts: Sequence[Tensor]) -> Tensor:
            lengths = to_device([part.length for part in parts[rows]], device)
            with prompted(rows, prompts):
                return tower.vectors(to_device(tower.collate(parts[rows]), device), lengths)

        return self._in_passes(tower, len(parts), run, prompts)

    def _in_passes(self, tower: Tower, count: int, run: Run, prompts: Sequence[Tensor]) -> Tensor:
        def cast(rows: slice, prompts: Sequence[Tensor]) -> Tensor:
            with self._runtime.autocast():
                return run(rows, prompts).float()

        return in_passes(cast, count, tower.cpu_batch * (1 if self._runtime.on_cpu else 4), prompts)


class TextPrompt(nn.Module):
    """CoOp's context: vectors that all classes share, before the class name. With `depth`, later blocks get their own.

    They start as the first `tokens` tokens of `phrase`, by default all of them. Any beyond the phrase start at random.
    Only these vectors are parameters, so kept weights hold nothing of any class.

    The papers' rates suit CLIP's small embeddings. SigLIP's are nine times as large, and at those rates would take 80
    times as long to move as far. So the parameters are kept at CLIP's size, and multiplied by `unit` on their way in.
    """

    def __init__(self, towers: FrozenTowers, phrase: str, tokens: int | None = None, depth: int = 1) -> None:
        super().__init__()
        self.towers, self.phrase = towers, phrase
        table = towers.text.word_embedding.weight
        known = table[towers.tokens(phrase)[:tokens].to(table.device)].float().cpu()
        if not (count := tokens or len(known)):
            raise UsageError("There is no context to learn. Give method.context some words, or set method.tokens.")
        self.unit = max(1, table.float().std().item() / _USUAL_DEVIATION)
        unknown = _USUAL_DEVIATION * torch.randn(count - len(known), table.shape[1])
        self.context = nn.Parameter(torch.cat([known / self.unit, unknown]))
        later = min(depth, len(towers.text.blocks)) - 1
        self.deep = nn.ParameterList(_USUAL_DEVIATION * torch.randn_like(self.context) for _ in range(later))

    def forward(self, names: Sequence[str], shift: Tensor | None = None) -> Tensor:
        """(C, D) unit features. `shift` (B, w) is added to every context vector, and gives (B, C, D)."""
        context = self.context if shift is None else self.context + shift[:, None]
        return self.towers.prompted_texts(
            self.phrase, names, self.unit * context, [self.unit * each for each in self.deep]
        )


def _overwritten(states: Tensor, start: int, prompts: Tensor) -> Tensor:
    """`states` with `prompts` from position `start` on, which may be its end."""
    start, count = start + states.shape[1] * (start < 0), prompts.shape[-2]
    own = prompts.to(states.dtype).expand(len(states), count, -1)
    return torch.cat([states[:, :start], own, states[:, start + count :]], dim=1)


def _before(module: nn.Module, change: Callable[[Tensor], Tensor]) -> Any:
    return module.register_forward_pre_hook(lambda _, arguments: (change(arguments[0]), *arguments[1:]))
