"""A classifier whose features hold all of the input."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn import functional

from cvxnn._core.arrays import as_array, as_count, as_matrix, column_names
from cvxnn._core.errors import InputError
from cvxnn._core.files import FilePath, read_archive, write_archive
from cvxnn.invertible.bijection import as_shape
from cvxnn.invertible.layers import Shape
from cvxnn.invertible.network import InvertibleResNet
from cvxnn.invertible.saving import FORMAT_VERSION, restore, state_arrays
from cvxnn.invertible.seeding import seeded
from cvxnn.invertible.spectral import check_weights
from cvxnn.nn import train
from cvxnn.nn.options import as_device

MAX_CLASSES = 10_000
_FEWEST_FEATURES = 16  # saved files rely on this


class InvertibleClassifier(nn.Module):
    """An `InvertibleResNet` under one linear layer. Calling it gives logits, shape (n, classes).

    `classes` is a count or a list of labels. Rows of fewer than 16 numbers are padded with zeros to 16
    features: in their own few dimensions, no invertible map lets a plane part a ring from its centre.
    Other keywords go to `InvertibleResNet`.

    >>> model = InvertibleClassifier((1, 8, 8), classes=10, blocks=(1, 1), hidden=(8,))
    >>> x = torch.rand(4, 1, 8, 8)
    >>> model(x).shape, torch.allclose(model.inverse(model.features(x)), x, atol=1e-5)
    (torch.Size([4, 10]), True)
    """

    def __init__(
        self, dim: Shape, classes: int | Sequence[Any], names: Sequence[str] | None = None, **network: Any
    ) -> None:
        super().__init__()
        count = len(classes) if hasattr(classes, "__len__") else classes
        count = as_count(count, "The number of classes", 2, MAX_CLASSES)
        self.classes = np.asarray(classes) if hasattr(classes, "__len__") else np.arange(count)
        self.names = None if names is None else tuple(names)
        self.shape = as_shape(dim)
        padded = max(self.shape[0], _FEWEST_FEATURES) if len(self.shape) == 1 else self.shape
        check_weights(math.prod(self.shape) * count, "Use fewer classes or smaller samples.")
        self.network = InvertibleResNet(padded, **network)
        self.head = nn.Linear(math.prod(self.network.shape), count)

    def _padded(self, x: ArrayLike) -> Tensor:
        named = self.names and column_names(x)
        batch, lead = self.network.as_batch(as_matrix(x, "X", self.names) if named else x, self.shape)
        return functional.pad(batch.reshape(lead + self.shape), (0, self.network.shape[-1] - self.shape[-1]))

    def features(self, x: ArrayLike) -> Tensor:
        """What the linear layer sees. If the model has column names, named columns are matched by them."""
        return self.network(self._padded(x))

    def inverse(self, features: Tensor, **options: Any) -> Tensor:
        """The input that has these features. The options are those of `InvertibleResNet.inverse`."""
        return self.network.inverse(features, **options)[..., : self.shape[-1]]

    def forward(self, x: ArrayLike) -> Tensor:
        return self.head(self.features(x).flatten(-len(self.network.shape)))

    @torch.no_grad()
    def predict_proba(self, x: ArrayLike) -> NDArray[Any]:
        """The probability of each of `classes`, shape (n, classes)."""
        logits = self(x)
        if not logits.isfinite().all():
            raise InputError("The input holds values that are not finite, or far too large. Remove them.")
        return logits.softmax(-1).numpy(force=True)

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """The likeliest label of each sample."""
        return self.classes[self.predict_proba(x).argmax(-1)]

    def save(self, path: FilePath) -> None:
        """Write the classifier to one file, atomically."""
        settings = {**self.network.settings, "dim": self.shape}
        header = {"settings": settings, "classes": self.classes.tolist(), "names": self.names}
        write_archive(path, "classifier", FORMAT_VERSION, header, state_arrays(self))

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read what `save` wrote."""
        with read_archive(path, "classifier", FORMAT_VERSION) as (header, arrays):
            return restore(
                lambda: cls(classes=header["classes"], names=header["names"], **header["settings"]), arrays
            )


def fit_classifier(
    X: ArrayLike,
    y: ArrayLike,
    *,
    steps: int = 600,
    batch_size: int = 64,
    learning_rate: float = 0.02,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: bool | None = None,
    **network: Any,
) -> InvertibleClassifier:
    """Train an `InvertibleClassifier` on rows (n, features) or images (n, channels, height, width).

    `y` holds a number or a word for each sample. Other keywords go to `InvertibleResNet`; here the
    defaults are `hidden=(32,)`, `lipschitz=0.9` and `activation="relu"`.
    """
    samples = as_matrix(X, "X") if column_names(X) else as_array(X, "X")
    if samples.ndim not in (2, 4):
        raise InputError(
            f"X must have shape (n, features) or (n, channels, height, width); got {samples.shape}. "
            "Add the missing axis, as in X[:, None]."
        )
    labels = np.array(y.tolist() if hasattr(y, "tolist") else y)
    if labels.shape != samples.shape[:1] or labels.dtype.kind not in "biufU":
        raise InputError(
            f"y must hold one number or word for each of the {len(samples)} samples; got {labels.dtype} "
            f"values of shape {labels.shape}."
        )
    if any(label != label for label in np.asarray(y, dtype=object)):
        raise InputError("y has gaps. Leave out the samples that have no label.")
    classes, index = np.unique(labels, return_inverse=True)
    device = as_device(device)
    network = {"hidden": (32,), "lipschitz": 0.9, "activation": "relu", **network}
    with seeded(seed):
        model = InvertibleClassifier(samples.shape[1:], classes.tolist(), column_names(X), **network).to(
            device
        )
    inputs, targets = model.network.as_batch(samples, model.shape)[0], torch.from_numpy(index).to(device)
    # The first normalisation only removes the user's units, so it is set once and not trained.
    model.network.initialize(model._padded(inputs))
    next(layer for layer in model.network.layers if list(layer.parameters())).requires_grad_(False)
    train(
        model,
        lambda batch: functional.cross_entropy(model(inputs[batch]), targets[batch], label_smoothing=0.1),
        len(inputs),
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        seed=seed,
        progress=progress,
        label="Training the classifier",
    )
    return model
