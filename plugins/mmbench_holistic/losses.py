"""Holistic CLIP's losses, on unit vectors: `image` is (B, H, D) for H branches and `text` (B, M, D) for M kinds."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

Scale = Callable[[Tensor], Tensor]  # from cosines to logits


def branches_in_charge(image: Tensor, text: Tensor) -> Tensor:
    """(B, M): kind m has branch m. With too many branches, or past the last one, it has the closest."""
    branches, kinds = image.shape[1], text.shape[1]
    closest = (text @ image.mT).argmax(dim=2)
    own = torch.arange(kinds, device=image.device)
    return torch.where(own < (branches if branches <= kinds else 0), own, closest)


def multi_to_multi(
    image: Tensor, text: Tensor, scale: Scale, groups: Tensor | None = None, sigmoid: bool = False
) -> Tensor:
    """Each kind is contrasted with the same kind and branch of the other pictures. The anchor chooses the branch.

    Pictures with equal `groups` (B, M) in a kind share that caption, and are not each other's negatives there.
    """
    count, branches = image.shape[:2]
    if branches in (1, text.shape[1]):
        of_images = image.transpose(0, 1) @ text.permute(1, 2, 0)  # (M, anchor, other)
        of_texts = of_images.mT
    else:
        chosen = branches_in_charge(image, text)
        own = image[torch.arange(count, device=image.device)[:, None], chosen]  # (B, M, D)
        of_images = own.transpose(0, 1) @ text.permute(1, 2, 0)
        every = torch.einsum("imd,jhd->mijh", text, image)
        of_texts = every.take_along_dim(chosen.T[:, :, None, None], dim=3)[..., 0]
    logits = scale(torch.stack([of_images, of_texts]))
    match = torch.eye(count, dtype=torch.bool, device=image.device)
    if groups is not None:
        logits = logits.masked_fill((groups.T[:, :, None] == groups.T[:, None]) & ~match, -torch.inf)
    if sigmoid:
        return -logsigmoid(torch.where(match, logits, -logits)).sum(dim=3).mean()
    return -logits.log_softmax(dim=3).diagonal(dim1=2, dim2=3).mean()


def fused(image: Tensor) -> Tensor:
    """(B, 1, D): the branches' mean, as a unit vector."""
    return normalize(image.mean(dim=1, keepdim=True), dim=2)


def branch_cosines(image: Tensor) -> Tensor:
    """(H, H) means over the pictures."""
    return (image @ image.mT).mean(dim=0)


def branch_similarity(image: Tensor) -> Tensor:
    """The mean cosine between two different branches of one picture."""
    cosines = branch_cosines(image)
    own = cosines.diagonal().sum()  # the gradient of `trace` would make the host wait
    return (cosines.sum() - own) / (len(cosines) * (len(cosines) - 1))


def diversity_loss(image: Tensor, margin: float) -> Tensor:
    return (branch_similarity(image) - margin).clamp_min(0) if image.shape[1] > 1 else image.new_zeros(())


def own_permutations(ids: Tensor, kinds: int, seed: int) -> Tensor:
    """(B, M): an order of the kinds for each picture, which its id and the seed decide and its batch does not."""

    def mixed(values: Tensor) -> Tensor:
        for _ in range(2):
            values = ((values ^ (values >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
        return values ^ (values >> 16)

    places = mixed(mixed(torch.full((kinds,), seed, device=ids.device)) + torch.arange(kinds, device=ids.device))
    return mixed(mixed(ids)[:, None] ^ places).argsort(dim=1, stable=True)
