"""The metric for wide sparse data: a Gram matrix for the busiest columns, and a diagonal for the rest.

One-hot columns that add up to others leave directions that only the penalty curves. A diagonal overrates
those in proportion to how common the columns are, so treating the commonest exactly removes the worst.
"""

import numpy as np

from schuss.linear.batch.cholesky import Cholesky
from schuss.linear.batch.diagonal import Diagonal
from schuss.linear.batch.metric import pass_cost
from schuss.linear.storage.block import Curvature

_COLUMNS = 1024
_ROWS = 50 * _COLUMNS


class Blocked(Diagonal):
    def cost(self) -> float:
        rows = self.objective.rows
        products = min(_ROWS, rows.n_rows) * 4 * (rows.census.values / rows.n_rows) ** 2
        return 3 + self.objective.outputs * (products + _COLUMNS**3 / 15) / pass_cost(self.objective)

    def renew(self, request: Curvature) -> None:
        super().renew(request)
        objective, self._blocks = self.objective, []
        eligible = (objective.scale[:-1] > 0) & (True if objective.center is None else objective.center == 0)
        count = min(_COLUMNS, int(eligible.sum()))
        for k, curvature in enumerate(self._curvature):
            columns = np.sort(np.argpartition(np.where(eligible, -curvature, 1.0), count - 1)[:count])
            share = min(_ROWS / objective.rows.n_rows, 1.0)
            gram = (
                objective.rows.total("sparse_gram", request, k, columns, share).toarray() / objective.weight
            )
            gram, sums = gram[:-1, :-1], gram[-1]
            if objective.fit_intercept and sums[-1]:
                gram = gram - np.outer(sums[:-1], sums[:-1] / sums[-1])
            missed = np.maximum(curvature[columns] / 2 - gram.diagonal(), 1e-9 * curvature[columns])
            self._blocks.append((columns, Cholesky(np.diag(missed + objective.penalty.l2) + gram)))

    def _divide_coefficients(self, gradient: np.ndarray, solution: np.ndarray) -> None:
        super()._divide_coefficients(gradient, solution)
        for k, (columns, root) in enumerate(self._blocks):
            solution[k, columns] = root.expand(root.contract(gradient[k, columns]))
