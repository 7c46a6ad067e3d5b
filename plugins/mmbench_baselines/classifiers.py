"""Classifiers without prompts."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mmbench import Classes, ClassificationBatch, ClassificationContext, ClassificationMethod, FitOptions, Images

_BISECTIONS = 8


class ZeroShot(ClassificationMethod):
    """The cosine with each class's name in the dataset's template, which is what the base class scores."""


class LinearProbe(ClassificationMethod):
    """L2-penalised logistic regression on frozen features, with C chosen on the validation shots as CoOp does.

    It knows nothing of names, so it leaves classes that it was not trained on unscored.
    """

    weights: Tensor  # (C, D + 1), the last column being the bias
    log_c: Tensor

    def __init__(self, options: FitOptions, context: ClassificationContext) -> None:
        super().__init__(options, context)
        self.register_buffer("weights", torch.zeros(context.classes, context.width + 1))
        self.register_buffer("log_c", torch.zeros(()))

    def fit(self, train: ClassificationBatch, validation: ClassificationBatch | None) -> None:
        fitted: dict[float, Tensor] = {}

        def merit(log_c: float) -> tuple[float, float]:
            if log_c not in fitted:
                nearest = min(fitted, key=lambda other: abs(other - log_c), default=None)
                start = self.weights if nearest is None else fitted[nearest]
                fitted[log_c] = _regression(train.images.features, train.labels, 10**log_c, start)
            if validation is None:
                return 0, 0
            logits = self.logits(validation.images, fitted[log_c])
            # So few shots often tie on accuracy. The loss then decides, and not the order of the search.
            right = (logits.argmax(dim=1) == validation.labels).sum().item()
            return right, -cross_entropy(logits, validation.labels).item()

        best = max([0.0] if validation is None else [-6.0, -4.0, -2.0, 0.0, 2.0, 4.0, 6.0], key=merit)
        low, high = best - 1, best + 1
        for _ in range(0 if validation is None else _BISECTIONS):
            low, high = ((low + high) / 2, high) if merit(high) > merit(low) else (low, (low + high) / 2)
        best = max(fitted, key=merit)
        self.weights.copy_(fitted[best])
        self.log_c.fill_(best)

    def embed_classes(self, classes: Classes) -> Tensor | None:
        return None if classes.trained is None else self.weights[classes.trained]

    def logits(self, images: Images, embedded: Tensor) -> Tensor:
        return _affine(images.features, embedded)

    def diagnose(self) -> dict[str, float]:
        return {"log10_c": self.log_c.item()}


def _affine(features: Tensor, weights: Tensor) -> Tensor:
    return features @ weights[:, :-1].T + weights[:, -1]


def _regression(features: Tensor, labels: Tensor, c: float, start: Tensor) -> Tensor:
    """Minimises C times the summed cross-entropy plus half the squared weights, by L-BFGS. The bias is free."""
    features, weights = features.double(), start.double().clone().requires_grad_()
    optimizer = torch.optim.LBFGS(
        [weights],
        max_iter=1000,
        history_size=10,
        tolerance_grad=1e-7,
        tolerance_change=1e-12,
        line_search_fn="strong_wolfe",
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = cross_entropy(_affine(features, weights), labels) + weights[:, :-1].square().sum() / (
            2 * c * len(labels)
        )
        loss.backward()
        return loss

    optimizer.step(objective)
    return weights.detach().float()
