"""Float64 spectra of the embeddings and of the JEPA gradient's fluctuation, which the paper's theorem rests on."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from mmbench_mach.heads import Texts
from mmbench_mach.jepa import Jepa

FLOOR_RANK = 8
_NUMERICAL_ZERO = 1e-6


class Covariance:
    """Of (groups, C) rows that arrive bit by bit. Each group is centred on its own mean, and all are pooled."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, rows: Tensor) -> None:
        """`rows` is (n, groups, C)."""
        rows = rows.detach().cpu().double()
        if not self.count:
            # Sums are taken about a first guess at the mean, so that a large mean costs no digits.
            self._origin = rows.mean(dim=0)
            self._sum, self._products = torch.zeros_like(self._origin), rows.new_zeros(rows.shape[2], rows.shape[2])
        rows = rows - self._origin
        self.count += len(rows)
        self._sum += rows.sum(dim=0)
        self._products += rows.flatten(0, 1).T @ rows.flatten(0, 1)

    def matrix(self) -> Tensor:
        return (self._products - self._sum.T @ self._sum / self.count) / (max(1, self.count - 1) * len(self._sum))


def spectrum(covariance: Tensor) -> Tensor:
    """The eigenvalues, largest first."""
    return torch.linalg.eigvalsh(covariance).flip(0).clamp_min(0)


def effective_rank(eigenvalues: Tensor) -> float:
    """The exponential of the entropy of the eigenvalues' shares, or 0 if nothing varies."""
    return float(torch.special.entr(eigenvalues / eigenvalues.sum()).sum().exp()) if eigenvalues.sum() > 0 else 0.0


def capacity(covariance: Tensor, directions: Tensor) -> Tensor:
    """The variance along each of (n, C) unit directions."""
    directions = directions.cpu().double()
    return ((directions @ covariance) * directions).sum(dim=1)


def described(name: str, covariance: Tensor) -> dict[str, float | list[float]]:
    values = spectrum(covariance)
    relative = values / values[0] if values[0] > 0 else values
    return {
        f"{name}_erank": effective_rank(values),
        f"{name}_rank": float((relative > _NUMERICAL_ZERO).sum()),
        f"{name}_smallest": float(relative[-1]),
        name: [float(f"{value:.4g}") for value in relative.tolist()],
    }


def gradient_covariances(jepa: Jepa, cells: Tensor, texts: Texts, masks: Tensor, draws: int) -> dict[str, Tensor]:
    """How dL/dX varies at fixed weights: with the noise, and with random halves of the masks as well.

    `floor` is the same sum over data of a known low rank, which shows what rounding alone adds.
    """
    jepa, cells = copy.deepcopy(jepa).cpu().double(), cells.detach().cpu().double().requires_grad_()
    texts = Texts(texts.tokens.cpu().double(), texts.mask.cpu(), texts.sentences.cpu().double())
    basis = torch.randn(FLOOR_RANK, cells.shape[2], dtype=torch.float64)
    with torch.enable_grad():
        projected, targets = jepa.student(cells), jepa.teacher(cells).detach()

        def gradient(masks: Tensor) -> Tensor:
            return torch.autograd.grad(jepa.loss(projected, targets, texts, masks), cells, retain_graph=True)[0]

        sources: dict[str, Callable[[], Tensor]] = {
            "noise": lambda: gradient(masks),
            "subsets": lambda: gradient(masks & (torch.rand(masks.shape) < 0.5)),
            "floor": lambda: torch.randn(*cells.shape[:2], FLOOR_RANK, dtype=torch.float64) @ basis,
        }
        found = {}
        for name, draw in sources.items():
            covariance = Covariance()
            for _ in range(draws):
                covariance.add(draw().flatten(0, 1)[None])
            found[name] = covariance.matrix()
    return found
