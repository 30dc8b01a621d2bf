"""Lasso paths of 100 penalties, and fits whose penalty is chosen by five-fold cross-validation.

All get the same columns, standardised if they are dense, in the order or format that each prefers. A path has
arrived when every point is within 1e-6 of its optimum; a cross-validated fit, when its loss on a fifth of the
rows that it never saw is within 2% of the best along the path.
"""

import functools

import numpy as np
import scipy.sparse
from sklearn import linear_model

import schuss
from benchmarks import datasets, fits
from benchmarks.harness import Entry, Group, Job, Race
from benchmarks.problem import Problem

LADDER = tuple(10.0 ** -np.arange(3, 17))


def _table(data, stage):
    X, y = fits.table(data, stage)
    if scipy.sparse.issparse(X):
        return X[:, np.flatnonzero(X.getnnz(axis=0))], y
    return np.ascontiguousarray(datasets.standardised(X[:, X.std(axis=0) > 0])), y


def _by_columns(X):
    return X.tocsc() if scipy.sparse.issparse(X) else np.asfortranarray(X)


def _estimator(loss, **settings):
    kind = schuss.GDClassifier if loss == "log_loss" else schuss.GDRegressor
    return kind(loss, l1_ratio=1.0, standardize=False, **settings)


def _alphas(X, y):
    """From the least penalty that zeroes all, down to 1e-3 of it, or 1e-2 for wide data."""
    first = abs(X.T @ (y - y.mean())).max() / len(y)
    return first * np.geomspace(1, 1e-3 if len(y) > X.shape[1] else 1e-2, 100)


def _objectives(X, y, loss, alphas, path):
    problems = (Problem(X, y, loss, alpha, 1.0) for alpha in alphas)
    return np.array(
        [
            each.objective((np.ravel(coef), float(np.ravel(intercept)[0])))
            for each, coef, intercept in zip(problems, *path, strict=True)
        ]
    )


def _adelie(X, y, loss, threads):
    import adelie

    family = (adelie.glm.binomial if loss == "log_loss" else adelie.glm.gaussian)(y)
    wrap = adelie.matrix.sparse if scipy.sparse.issparse(X) else adelie.matrix.dense
    return adelie, wrap(_by_columns(X), method="naive", n_threads=threads), family


def _by_threads(prepare, ladder=()):
    """A second thread can slow adelie down, so it runs both ways."""
    return {f"adelie, {n} thread(s)": Entry(functools.partial(prepare, n), ladder) for n in (1, 2)}


def _path_peers(X, y, loss, alphas):
    def adelie(threads):
        library, matrix, family = _adelie(X, y, loss, threads)

        def run(tol):
            state = library.grpnet(
                matrix, family, lmda_path=alphas, tol=tol, irls_tol=tol, early_exit=False, max_iters=10**7,
                n_threads=threads, progress_bar=False,
            )  # fmt: skip
            return state.betas.toarray(), state.intercepts

        return run

    def lasso_path():
        columns, means = _by_columns(X), np.ravel(X.mean(axis=0))
        centring = {"X_offset": means, "X_scale": np.ones(len(means))} if scipy.sparse.issparse(X) else {}

        def run(tol):
            coefs = linear_model.lasso_path(
                columns, y - y.mean(), alphas=alphas, tol=tol, max_iter=10**5, **centring
            )[1].T
            return coefs, y.mean() - coefs @ means

        return run

    def glum():
        from glum import GeneralizedLinearRegressor

        columns, family = _by_columns(X), "binomial" if loss == "log_loss" else "normal"

        def run(tol):
            settings = {"alpha": list(alphas), "alpha_search": True, "l1_ratio": 1.0, "gradient_tol": tol}
            model = GeneralizedLinearRegressor(family=family, **settings).fit(columns, y)
            return model.coef_path_, model.intercept_path_

        return run

    def skglm():
        import skglm

        columns, kind = _by_columns(X), skglm.SparseLogisticRegression if loss == "log_loss" else skglm.Lasso
        kind(alpha=alphas[5]).fit(columns, y)  # it compiles

        def run(tol):
            model = kind(tol=tol, warm_start=True, max_iter=1000)
            found = [
                (model.set_params(alpha=each).fit(columns, y).coef_.copy(), model.intercept_)
                for each in alphas
            ]
            return tuple(zip(*found, strict=True))

        return run

    peers = {"glum": glum, "skglm": skglm} | ({} if loss == "log_loss" else {"lasso_path": lasso_path})
    wide = X.shape[1] > 5000  # glum makes a dense Hessian
    others = {name: Entry(each, LADDER) for name, each in peers.items() if not (name == "glum" and wide)}
    return _by_threads(adelie, LADDER[4:]) | others


def _path(data, loss, stage):
    X, y = _table(data, stage)
    alphas = _alphas(X, y)

    def ours(**settings):
        path = _estimator(loss, **settings).path(X, y, alphas)
        return path.coefs, path.intercepts

    @functools.cache
    def optima():
        file = stage.folder / "optima.npy"
        if not file.exists():
            np.save(file, _objectives(X, y, loss, alphas, ours(tol=1e-8)))
        return np.load(file)

    def judge(path):
        return (_objectives(X, y, loss, alphas, path) / optima()).max()

    return Race(Entry(lambda: ours), _path_peers(X, y, loss, alphas), judge, 1e-6, lambda: 1.0)


def _cross_validated(data, loss, stage):
    X, y = _table(data, stage)
    unseen = np.random.default_rng(0).random(len(y)) < 0.2
    test, X, y = Problem(X[unseen], y[unseen], loss, 0.0), X[~unseen], y[~unseen]
    order = np.random.default_rng(1).permutation(len(y))  # the peers' folds are runs of rows
    X, y = X[order], y[order]
    alphas = _alphas(X, y)

    def fitted(model, X):
        model.fit(X, y)
        return np.ravel(model.coef_), float(np.ravel(model.intercept_)[0])

    def adelie(threads):
        library, matrix, family = _adelie(X, y, loss, threads)

        def run():
            settings = {"n_threads": threads, "progress_bar": False}
            found = library.cv_grpnet(
                matrix, family, n_folds=5, min_ratio=alphas[-1] / alphas[0], seed=0, **settings
            )
            state = found.fit(matrix, family, **settings)
            return state.betas[-1].toarray()[0], state.intercepts[-1]

        return run

    def glum():
        from glum import GeneralizedLinearRegressorCV

        family = "binomial" if loss == "log_loss" else "normal"
        model = GeneralizedLinearRegressorCV(family=family, l1_ratio=1.0, alphas=list(alphas), cv=5)
        return functools.partial(fitted, model, _by_columns(X))

    def reference():
        path = _estimator(loss).path(X, y, alphas)
        return min(
            test.objective((np.ravel(coef), float(np.ravel(b)[0])))
            for coef, b in zip(path.coefs, path.intercepts, strict=True)
        )

    peers = _by_threads(adelie) | ({"glum": Entry(glum)} if X.shape[1] <= 5000 else {})
    if loss != "log_loss":
        peers["LassoCV"] = Entry(
            lambda: functools.partial(fitted, linear_model.LassoCV(alphas=alphas), _by_columns(X))
        )
    ours = Entry(lambda: functools.partial(fitted, _estimator(loss, alpha="cv"), X))
    return Race(ours, peers, test.objective, 0.02, reference)


_TABLES = {
    "diabetes": "squared_error", "correlated": "squared_error", "wide": "squared_error",
    "sparse_wide": "squared_error", "caravan": "log_loss", "fashion_part": "log_loss",
    "wide_binary": "log_loss", "sparse_tall": "log_loss", "reviews": "log_loss", "genes": "log_loss",
    "speech": "log_loss",
}  # fmt: skip
_UNTUNED = {"fertility": "squared_error", "liver": "log_loss"}


def _jobs(prefix, build, faster):
    return [
        Job(
            f"{prefix}-{data}",
            functools.partial(build, data, loss),
            faster,
            remark="not tuned on" * (data in _UNTUNED),
        )
        for data, loss in (_TABLES | _UNTUNED).items()
    ]


GROUPS = [
    Group("paths", "Lasso paths of 100 penalties", _jobs("path", _path, 1), mean=2),
    Group("cv", "A lasso chosen by cross-validation", _jobs("cv", _cross_validated, None), mean=3),
]
