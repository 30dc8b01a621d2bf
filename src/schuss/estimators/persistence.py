"""Estimators to and from the model file."""

import os

import numpy as np

from schuss.estimators.base import GDModel
from schuss.estimators.classifier import GDClassifier
from schuss.estimators.regressor import GDRegressor


def save(model: GDRegressor | GDClassifier, path: str | os.PathLike[str]) -> None:
    """Writes a fitted model as JSON, whole or not at all, with what ``partial_fit`` needs to go on."""
    from schuss.tables import model_file

    if not isinstance(model, GDModel):
        raise TypeError(
            f"save(model, path) takes a GDRegressor or a GDClassifier, not a {type(model).__name__}"
        )
    linear, options, names = model._linear(), model._options(), getattr(model, "feature_names_in_", None)
    if type(options.make_loss(max(len(linear.coef), 2)).scalar) is not type(linear.loss.scalar):
        raise ValueError(f"loss was changed to {options.loss!r} after the fit. Change it back, or fit again")
    encoding = model._encoding and model._encoding.to_json()
    model_file.write(
        path, model_file.Saved(options, linear, None if names is None else list(names), encoding)
    )


def load(path: str | os.PathLike[str]) -> GDRegressor | GDClassifier:
    """Reads a model written by `save` or by ``schuss fit``. The latter predicts from a data frame."""
    from schuss.tables import model_file

    options, linear, names, encoding = model_file.read(path)
    model = GDClassifier() if options.classifies else GDRegressor()
    settings = {name: getattr(options, name) for name in model.get_params()}
    model.set_params(**{name: value for name, value in settings.items() if value is not None})
    model._adopt(linear, {"n_features_in_": linear.coef.shape[1]})
    if names is not None:
        model.feature_names_in_ = np.array(names, object)
    if encoding is not None:
        from schuss.tables.encoding import Encoding

        model._encoding = Encoding.from_json(encoding)
    return model
