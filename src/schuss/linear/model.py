"""A fitted linear model, and its predictions."""

import dataclasses
from typing import Any

import numpy as np

from schuss.descent.trace import Trace
from schuss.elementwise import namespace
from schuss.linear.data.codes import CodedMatrix
from schuss.linear.data.device import tiles, to_device, to_host
from schuss.linear.data.validation import check_lengths, is_sparse, matrix, refuse_non_finite
from schuss.losses import LogLoss, Loss, Softmax


@dataclasses.dataclass(frozen=True, repr=False)
class Path:
    """A model for each strength of the penalty. Every array has a row for each of ``alphas``."""

    alphas: np.ndarray
    coefs: np.ndarray
    """Each in the shape of the estimator's ``coef_``."""
    intercepts: np.ndarray
    objectives: np.ndarray
    gaps: np.ndarray
    """As the estimator's ``gap_``."""
    converged: np.ndarray
    terms: list[str] | None = None
    """The coefficients' names, if the columns had any."""
    spreads: np.ndarray | None = None
    """Each column's standard deviation, by which a picture puts the coefficients on one scale."""
    held_out: np.ndarray | None = None
    """Under cross-validation, the mean loss on the rows that each fold held out, with a column a fold."""
    held_out_mean: np.ndarray | None = None
    """The mean over all held-out rows. The chosen penalty has the least."""
    classes: list[str] | None = None
    """The classes' names, for a picture."""

    def of_classes(self, classes: np.ndarray | None) -> "Path":
        return dataclasses.replace(self, classes=None if classes is None else list(map(str, classes)))

    def __repr__(self) -> str:
        return f"Path({len(self.alphas)} alphas, from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g})"


@dataclasses.dataclass(frozen=True)
class LinearModel:
    """``coef`` has a row for each score: one, or one for each of three or more ``classes``."""

    loss: Loss
    coef: np.ndarray
    intercept: np.ndarray
    classes: np.ndarray | None = None
    loss_curve: list[float] = dataclasses.field(default_factory=list)
    validation_curve: list[float] = dataclasses.field(default_factory=list)
    objective: float = float("nan")
    converged: bool = False
    warning: str = ""
    """What went wrong and what to do, if the fit ended neither converged nor where the user asked."""
    message: str = ""
    """Why the fit ended."""
    online: Any = None
    """What `schuss.linear.online` needs to go on from here."""
    gap: float = float("nan")
    """A proved bound on ``(objective - minimum) / objective``, or NaN if there is none."""
    alpha: float = float("nan")
    """The strength of the penalty that was used."""
    path: Path | None = None
    """The path along which cross-validation chose it."""
    trace: Trace | None = None

    @property
    def n_iter(self) -> int:
        return len(self.loss_curve)

    def scores(self, X: Any, offset: Any = None) -> Any:
        """A column for each score, in X's own array library, as the offset must be too."""
        products = self._products(X)
        if offset is None:
            return products
        check_lengths(X, None, None, offset)
        if not bool(namespace(offset).all(namespace(offset).isfinite(offset))):
            raise ValueError("offset contains NaN or infinity")
        return products + offset[:, None]

    def _products(self, X: Any) -> Any:
        if isinstance(X, CodedMatrix):
            scores = X.numeric @ self.coef.T[X.places] + self.intercept
            coef = X.coding.spread(self.coef)
            for span, codes in zip(X.coding.spans, X.codes.T, strict=True):
                scores += coef[:, span.start : span.stop].take(codes, axis=1).T
            return scores
        if not isinstance(X, np.ndarray) and not is_sparse(X):
            xp = namespace(X)
            coef, intercept = to_device(self.coef.T, X), to_device(self.intercept, X)
            scores = xp.concat([tile @ coef for _, tile in tiles(X)]) + intercept
            if not bool(xp.all(xp.isfinite(scores))):
                refuse_non_finite(X)
            return scores
        with np.errstate(invalid="ignore", over="ignore"):
            if is_sparse(X):
                scores = (X := matrix(X)) @ self.coef.T
            elif X.dtype == np.float64:
                scores = X @ self.coef.T
            else:
                scores = np.empty((len(X), len(self.coef)))
                for rows, tile in tiles(X):
                    scores[rows] = tile @ self.coef.T
            scores += self.intercept
        # NaN or infinity anywhere in a row reaches its score, so X needs no pass of its own.
        if not np.isfinite(scores).all():
            refuse_non_finite(X)
        return scores

    def class_indices(self, X: Any, offset: Any = None) -> Any:
        scores = self.scores(X, offset)
        xp = namespace(scores)
        return xp.argmax(scores, axis=1) if scores.shape[1] > 1 else xp.astype(scores[:, 0] > 0, xp.int64)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The expected target, or the likeliest class."""
        if self.classes is None:
            return self.loss.predict(self.scores(X, offset)[:, 0])
        indices = self.class_indices(X, offset)
        if isinstance(indices, np.ndarray):
            return self.classes.take(indices)
        if self.classes.dtype.kind not in "biuf":  # no device holds text
            return self.classes.take(to_host(indices))
        return namespace(indices).take(to_device(self.classes, indices), indices)

    def probabilities(self, X: Any, offset: Any = None) -> Any:
        """A column for each class."""
        if not isinstance(self.loss, (LogLoss, Softmax)):
            raise ValueError('Only a model fitted with loss="log_loss" gives probabilities')
        scores = self.scores(X, offset)
        chances = self.loss.predict([scores[:, k] for k in range(scores.shape[1])])
        return namespace(scores).stack(chances, axis=1)

    def log_probabilities(self, X: Any, offset: Any = None) -> Any:
        """Minus the log loss that each class would have, were it the right one."""
        table = self.scores(X, offset)
        scores = [table[:, k] for k in range(table.shape[1])]
        classes = range(max(len(scores), 2))
        return -namespace(table).stack(
            [self.loss.apply(0.0 * scores[0] + k, scores, list(scores)) for k in classes], axis=1
        )
