"""``partial_fit``.

A call with one row takes microseconds, so the usual case looks up nothing twice: while the parameters are
unchanged, the options and the compiled kernel are those of the last call.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from schuss.estimators import foreign, inputs
from schuss.linear.model import LinearModel
from schuss.linear.online import OnlineState
from schuss.linear.options import Options, score_count


@functools.cache
def _parameters_of(kind: Any) -> Callable[[Any], tuple[Any, ...]]:
    return operator.attrgetter(*(name for name in kind._get_param_names() if name in Options.__annotations__))


def _partial_fit(estimator: Any, X: Any, y: Any, classes: Any, sample_weight: Any) -> None:
    facts, read = vars(estimator), _parameters_of(estimator.__class__)
    if type(X) is not np.ndarray and foreign.handles(X):
        raise ValueError("partial_fit needs its rows in main memory. Use fit for Dask collections and GPUs")
    columns, state = None, None
    if "_model" in facts:
        model, X = facts["_model"], inputs.later_features(estimator, X, least_rows=0)
        state = model.online
        if classes is not None and not np.array_equal(_declared(classes), model.classes):
            raise ValueError(f"classes={classes!r} is not the same as on the first call: {model.classes!r}")
    else:
        X, columns = inputs.first_features(estimator, X)
        model = _blank(estimator._options(), X.shape[1], classes)

    unchanged = state is not None and state.parameters == read(estimator)
    if not unchanged:
        options = estimator._options()
        if state is not None and state.method(state.options) == state.method(options):
            state = state.copy()
            state.configure(options)
        else:
            state = OnlineState(options, model if columns else estimator._linear(), trusted=not columns)
        state.parameters = read(estimator)
    assert state is not None

    y = inputs.vector(estimator, y)
    target = inputs.numbers("y", y) if model.classes is None else _positions(y, model.classes)
    weight = inputs.weights(sample_weight, X.shape[0])
    before = (model.coef, model.intercept) if columns else (np.asarray(facts["coef_"]), facts["intercept_"])
    outcome = state.learn(X, np.ascontiguousarray(target), weight, *before)
    if outcome is None:
        if columns:
            raise ValueError("All sample weights are zero, so the first batch has nothing to fit")
        return
    parameters, value = outcome
    if unchanged and state.loss is model.loss:
        model.loss_curve[:] = [value]
        if model.classes is None:
            facts["coef_"], facts["intercept_"] = parameters[0, :-1], parameters.item(-1)
        else:
            facts["coef_"], facts["intercept_"] = parameters[:, :-1], parameters[:, -1]
        return
    kept = {name: facts[name] for name in (*inputs.COLUMN_FACTS, "_encoding") if name in facts}
    message = "The model is learning from a stream."
    model = LinearModel(state.loss, parameters[:, :-1], parameters[:, -1], model.classes, [value])
    estimator._adopt(dataclasses.replace(model, message=message, online=state), columns or kept)


def _blank(options: Options, n_columns: int, classes: Any) -> LinearModel:
    if options.classifies:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        classes = _declared(classes)
        if len(classes) < 2:
            raise ValueError("A classifier needs at least two classes, but classes holds only one class")
    n_classes = 2 if classes is None else len(classes)
    outputs = score_count(classes)
    return LinearModel(
        options.make_loss(n_classes), np.zeros((outputs, n_columns)), np.zeros(outputs), classes
    )


def _declared(classes: Any) -> np.ndarray:
    return inputs.classes_of(np.ravel(classes))


def _positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes."""
    try:
        places = classes.searchsorted(labels)
        known = classes.take(places, mode="clip") == labels
    except TypeError:
        matches = labels.astype(object)[:, None] == classes.astype(object)
        places, known = matches.argmax(axis=1), matches.any(axis=1)
    if np.count_nonzero(known) < len(labels):
        stranger = labels[~known].tolist()[0]
        raise ValueError(f"y contains {stranger!r}, which is not among the classes {classes.tolist()}")
    return places.astype(np.float64)


class StreamingRegressor:
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Makes one pass over these rows, going on from the model so far. If that fails, nothing changes.

        At the default ``learning_rate`` it needs no scaler. At a given rate it follows the textbook rule,
        and with no ``batch_size`` the rows are then one step.
        """
        _partial_fit(self, X, y, None, sample_weight)
        return self


class StreamingClassifier:
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Makes one pass over these rows, going on from the model so far. If that fails, nothing changes.

        The first call must name in ``classes`` every label that the stream will hold. At the default
        ``learning_rate`` it needs no scaler. At a given rate it follows the textbook rule, and with no
        ``batch_size`` the rows are then one step.
        """
        _partial_fit(self, X, y, classes, sample_weight)
        return self
