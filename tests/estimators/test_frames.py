"""Data frames as they come: text, categories, booleans, dates and gaps."""

import datetime
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import schuss
from schuss import DataWarning, GDClassifier, GDRegressor
from schuss.linear import fitting
from schuss.linear.data import CodedMatrix

pytestmark = pytest.mark.filterwarnings("error::schuss.DataWarning")


def customers(n=400, seed=0):
    r = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "balance": r.gamma(2, 400, n),
            "zone": r.choice(["north", "south", "west", "isle"], n, p=[0.2, 0.6, 0.17, 0.03]),
            "claims": r.poisson(0.3, n),
            "student": r.random(n) < 0.3,
            "plan": pd.Categorical(r.integers(1, 4, n) * 10),
            "joined": pd.Timestamp("2015-01-01") + pd.to_timedelta(r.integers(0, 3000, n), "D"),
        }
    )
    z = (
        frame.balance / 300
        - 3
        + (frame.zone == "north")
        + 0.8 * (frame.plan == 20)
        + frame.joined.dt.year / 5
        - 403.8
    )
    return frame, (z + r.logistic(size=n) / 2).to_numpy()


def as_numbers(frame):
    days = (frame.joined - pd.Timestamp(0)) / pd.Timedelta(days=1)
    return pd.get_dummies(frame.assign(joined=days), prefix_sep="=").astype(float)


def polars(frame):
    return pl.from_pandas(frame.astype({"plan": int})).with_columns(
        pl.col("plan").cast(pl.String).cast(pl.Categorical)
    )


@pytest.mark.parametrize("seed", range(8))
def test_units_orders_and_storage_change_no_default_prediction(seed):
    r, (frame, z) = np.random.default_rng(seed), customers(30_000 if seed == 0 else 300, seed)
    model, y = [
        (GDClassifier(), z > 0),
        (GDClassifier(), np.digitize(z, [-1, 1])),
        (GDRegressor(), z),
        (GDClassifier("squared_hinge"), z > 0),
        (GDRegressor("tweedie"), np.maximum(z, 0)),
        (GDClassifier(alpha="cv"), z > 0),
        (GDRegressor(alpha="cv", l1_ratio=1.0), z),
        (GDClassifier(fit_intercept=False), z > 0),
    ][seed]

    def scores(X):
        model.fit(X, y)
        return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)

    expected, dense = scores(frame), as_numbers(frame).to_numpy()
    rescaled = frame.assign(
        balance=frame.balance * 1e-5 + 273 * model.fit_intercept, claims=frame.claims * 1e4
    )
    renamed = frame.assign(zone=frame.zone.str[::-1], plan=frame.plan.cat.reorder_categories([30, 10, 20]))
    shuffled = dense[:, r.permutation(dense.shape[1])] * 10 ** r.uniform(-6, 6, dense.shape[1])
    for X in (
        rescaled,
        renamed,
        frame.iloc[:, ::-1],
        polars(frame),
        dense,
        shuffled,
        scipy.sparse.csr_array(shuffled),
    ):
        np.testing.assert_allclose(scores(X), expected, atol=2e-2 if seed == 0 else 1e-4)


def test_l21_a_balance_in_other_units():
    frame, z = customers(5000)
    X = frame[["balance", "claims"]].to_numpy()
    models = [(GDClassifier().fit(each, z > 2), each) for each in (X, X * [1e-5, 1])]
    first, second = (roc_auc_score(z > 2, model.decision_function(each)) for model, each in models)
    assert first == pytest.approx(second) and first > 0.9
    assert models[0][0].alpha_ == 1 / 5000
    assert GDClassifier(learning_rate=1e-9, max_iter=1, tol=0).fit(X, z > 2).alpha_ == 1e-4


def test_l22_dates_in_any_type():
    days = pl.DataFrame(
        {"day": pl.date_range(datetime.date(2020, 1, 1), datetime.date(2020, 1, 20), eager=True)}
    )
    model, expected = GDRegressor().fit(days, np.arange(20.0)), np.arange(20.0)
    moments = days.to_pandas()
    for later in (
        *(days.cast(kind) for kind in (pl.Datetime("ns"), pl.Datetime("ms", "UTC"), pl.String)),
        *(moments.astype(kind) for kind in ("datetime64[s]", "datetime64[ns]", str, "date32[pyarrow]")),
        moments.day.dt.date.to_frame(),
        moments.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata").to_frame(),
    ):
        np.testing.assert_allclose(model.predict(later), expected, atol=1e-8)
    with pytest.raises(ValueError, match="not a date"):
        model.predict(pd.DataFrame({"day": [18262]}))


@pytest.mark.parametrize(
    "column", [pd.Categorical([1, 2, 3] * 4), ["02139", "10001", "94110"] * 4, list("123") * 4]
)
def test_l22_codes_are_categories(column):
    X, y = pd.DataFrame({"area": column}), np.tile([5.0, 1.0, 3.0], 4)
    np.testing.assert_allclose(GDRegressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("library", [pd, pl])
def test_l23_lost_zeros_are_matched_and_unseen_levels_counted(library):
    X, y = library.DataFrame({"area": ["02139", "10001", "00501"] * 4}), np.tile([5.0, 1.0, 3.0], 4)
    model = GDRegressor().fit(X, y)
    read = library.read_csv(io.StringIO("area\n" + "\n".join(X["area"])))
    np.testing.assert_allclose(model.predict(read), y)
    with pytest.warns(DataWarning, match="area: 2 unseen") as caught:
        found = model.predict(library.DataFrame({"area": [2139.0, 7.0, 7.0]}))
    np.testing.assert_allclose(found, [5, model.intercept_, model.intercept_])
    assert caught[0].filename == __file__


def test_terms_are_named_and_are_those_of_one_hot_columns():
    frame, z = customers()
    model = GDClassifier().fit(frame, z > 0)
    assert model.terms_[:3] == ["balance", "zone=isle", "zone=north"] and model.n_features_in_ == 6
    expected = GDClassifier().fit(as_numbers(frame)[model.terms_], z > 0)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6)
    assert cross_val_score(GDClassifier(), frame, z > 0).min() > 0.7
    with pytest.raises(ValueError, match="no column 'zone'"):
        model.predict(frame.drop(columns="zone"))
    with pytest.raises(ValueError, match="must be a data frame"):
        model.predict(np.zeros((1, 6)))


@pytest.mark.parametrize(
    "convert", [pd.DataFrame.copy, pd.DataFrame.convert_dtypes, lambda X: X.astype(object), pl.from_pandas]
)
def test_gaps_are_filled_and_columns_left_out_with_a_warning(convert):
    frame, z = customers()
    frame = frame.drop(columns="plan").astype({"student": "boolean"})
    frame.loc[:2, ["balance", "student", "joined", "zone"]] = None
    frame = frame.assign(customer_id=np.arange(400), name=[f"a{i}b" for i in range(400)], empty=np.nan)
    with pytest.warns(DataWarning) as caught:
        model = GDRegressor().fit(X := convert(frame), z)
    for part in (
        "balance: 3 missing",
        "student: 3 missing",
        "joined: 3 missing",
        "for 3 missing",
        "'customer_id'",
        "'name'",
        "'empty'",
    ):
        assert part in str(caught[0].message) and "--" not in str(caught[0].message)
    clean = (
        frame.drop(columns=["customer_id", "name", "empty"])
        .fillna({"zone": "none"})
        .astype({"student": float})
    )
    numbers = as_numbers(clean)
    numbers = numbers.fillna(numbers.mean())
    with pytest.warns(DataWarning, match="balance: 3 missing"):
        np.testing.assert_allclose(
            model.predict(X), GDRegressor().fit(numbers, z).predict(numbers), atol=1e-6
        )


def test_a_frame_of_numbers_keeps_every_column_and_fills_later_gaps(tmp_path):
    X, y = pd.DataFrame({"id": np.arange(30), "b": np.arange(30) % 2 == 0}), np.arange(30.0)
    model, later = GDRegressor().fit(X, y), pd.DataFrame({"id": [np.nan], "b": [True]})
    schuss.save(model, tmp_path / "m.json")
    for each in (model, schuss.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        with pytest.warns(DataWarning, match="id: 1 missing"):
            assert each.predict(later) == pytest.approx(14.5)
    with pytest.raises(ValueError, match="NaN"):
        GDRegressor().fit(later.to_numpy(float), [1])


def test_numbers_that_a_file_would_ask_about_stay_numbers():
    days = pd.date_range("2024-01-20", periods=40).strftime("%Y%m%d").astype(int)
    X = pd.DataFrame({"day": days, "t": np.append(np.arange(37.0), [-999] * 3), "zone": list("ab") * 20})
    model = GDRegressor().fit(X, 2 * X.day + X.t)
    np.testing.assert_allclose(model.coef_[:2], [2, 1])


def test_bad_columns_are_named():
    y = np.arange(8.0)
    for column, message in (
        ([1, 2, np.inf, 4, 5, 6, 7, 8], "'x' has 'inf' in data row 3"),
        (["1.5", "2.5", "3.5", "4.5", "5.5", "5.5", "oops", "1.5"], "'x' has 'oops' in data row 7"),
    ):
        with pytest.raises(ValueError, match=message) as error:
            GDRegressor().fit(pd.DataFrame({"x": column, "z": list("ab") * 4}), y)
        assert "--" not in str(error.value)
    with pytest.warns(DataWarning, match="Left out 'x': lists"):
        GDRegressor().fit(pd.DataFrame({"x": [[1]] * 8, "z": y}), y)
    with pytest.raises(ValueError, match="no column to fit"):
        GDRegressor().fit(pd.DataFrame({"x": list("abcdefgh")}), y)


def test_large_categories_reach_the_solver_as_codes(monkeypatch):
    frame, z = customers(30_000)
    frame["street"], seen, fit = pd.Categorical(np.arange(30_000) % 200), [], fitting.fit
    monkeypatch.setattr(fitting, "fit", lambda rows, *others: seen.append(rows.X) or fit(rows, *others))
    model = GDRegressor().fit(frame, z)
    assert isinstance(seen[0], CodedMatrix)
    dense = as_numbers(frame)[model.terms_].to_numpy()
    np.testing.assert_allclose(model.predict(frame), GDRegressor().fit(dense, z).predict(dense), atol=1e-6)
    dense[:, model.terms_.index("zone=isle")] = 0
    with pytest.warns(DataWarning, match="zone: .* unseen"):
        found = model.predict(frame.replace("isle", "moon"))
    np.testing.assert_allclose(found, dense @ model.coef_ + model.intercept_, atol=1e-9)


def test_the_encoding_is_stored(tmp_path):
    frame, z = customers()
    model = GDClassifier(penalty_factor={"zone": 0.5}).fit(frame, z > 0)
    schuss.save(model, tmp_path / "m.json")
    for twin in (schuss.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict_proba(polars(frame)), model.predict_proba(frame))
        assert twin.get_params() == model.get_params() and twin.terms_ == model.terms_
        assert list(twin.feature_names_in_) == list(frame)


def test_penalty_factors_by_name_and_by_position():
    frame, z = customers()
    fits = [
        GDRegressor(alpha=1e9, standardize=True, l1_ratio=1.0, penalty_factor=factors).fit(frame, z)
        for factors in ({"zone": 0}, {1: 0}, [1, 0, 1, 1, 1, 1], pd.Series({"zone": 0.0}))
    ]
    for model in fits:
        np.testing.assert_allclose(model.predict(frame), pd.Series(z).groupby(frame.zone).transform("mean"))
    for factors, message in (
        ({"zon": 0}, "Did you mean 'zone'"),
        ([1, 2], "6 columns"),
        ([-1] * 6, "not negative"),
    ):
        with pytest.raises(ValueError, match=message):
            GDRegressor(alpha=1.0, penalty_factor=factors).fit(frame, z)


def test_a_dask_frame():
    dd, (frame, z) = pytest.importorskip("dask.dataframe"), customers()
    frame = frame.sort_values("zone", ignore_index=True)
    frame.loc[:2, "balance"] = np.nan
    for columns in (list(frame), ["balance", "claims"]):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            chunked = dd.from_pandas(frame[columns], 4)
            model, expected = (GDClassifier().fit(X, z > 0) for X in (chunked, frame[columns]))
            assert len(caught) == 2 and str(caught[0].message) == str(caught[1].message)
            np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-6)
            assert model.score(chunked, z > 0) == pytest.approx(expected.score(frame[columns], z > 0))


@pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.05, "rule": "adam", "batch_size": 1}], ids=str)
def test_a_stream_learns_levels_that_come_late(settings):
    r, model = np.random.default_rng(0), GDClassifier(**settings)
    for batch in range(40):
        X = pd.DataFrame({"zone": r.choice(list("abc")[: 1 + batch // 5], 50), "x": r.normal(size=50)})
        model = pickle.loads(pickle.dumps(model)).partial_fit(X, X.zone, classes=list("abc"))
    assert model.terms_ == ["zone=a", "zone=b", "zone=c", "x"] and model.score(X, X.zone) == 1


def test_a_stream_s_default_penalty_has_no_units_and_takes_offsets_and_factors():
    frame, z = customers(4000)
    X = frame[["balance", "claims"]].to_numpy()
    first, second = (
        GDClassifier().partial_fit(each, z > 0, [0, 1]).decision_function(each) for each in (X, X * 1e-5)
    )
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert roc_auc_score(z > 0, first) > 0.85
    exposure = np.exp(X[:, 1])
    model = GDRegressor("poisson").partial_fit(
        X[:, 1:], np.random.default_rng(0).poisson(2 * exposure), offset=X[:, 1]
    )
    assert model.predict([[1]]) == pytest.approx(2, rel=0.1)
    model = GDRegressor(alpha=1e3, standardize=True, penalty_factor=[0, 1]).partial_fit(X, X @ [0.01, 5])
    assert model.coef_ == pytest.approx([0.01, 0], rel=0.1, abs=0.1)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    "levels", [["250.0", "250.00", "401.1"], ["NA", None, "EMEA"], ["West", "WEST", "?"]]
)
def test_declared_levels_are_kept_apart(library, levels, tmp_path):
    X, y = pd.DataFrame({"level": pd.Categorical(levels * 20)}), np.tile([10.0, 0.0, 4.0], 20)
    X = X if library is pd else pl.from_pandas(X)
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        schuss.save(GDRegressor().fit(X, y), tmp_path / "model.json")
        model = schuss.load(tmp_path / "model.json")
        assert model.predict(X) == pytest.approx(y, abs=1e-9)
    with pytest.warns(DataWarning, match="2 unseen"):
        assert len(model.predict(pd.DataFrame({"level": ["west", "250.000"]}))) == 2


@pytest.mark.parametrize("times", [["2024-01-01", "2024-02-01"], ["2024-01-01 00:00", "2024-01-01 20:30"]])
def test_a_category_of_dates_knows_the_same_dates_in_a_plain_column(times):
    X, y = pd.DataFrame({"day": pd.to_datetime(times[::-1] * 9)}), np.tile([1.0, 5.0], 9)
    model = GDRegressor().fit(X.astype("category"), y)
    assert model.predict(X) == pytest.approx(y)
    assert model.predict(X[1:2].astype("category")) == pytest.approx(5.0)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
@pytest.mark.parametrize("library", [pd, pl])
def test_durations_are_not_taken_for_numbers(name, library):
    days = [datetime.timedelta(days) for days in (1, 2, 3)]
    with pytest.raises(ValueError, match=f"{name} holds dates or durations"):
        GDRegressor().fit(np.eye(3), **{"y": [1, 2, 3], name: library.Series([*days[:2], None])})
    with pytest.raises(ValueError, match="X holds dates or durations"):
        GDRegressor().fit(np.array([[1], [2], ["NaT"]], "m8[s]"), [1, 2, 3])
    with pytest.raises(ValueError, match="NaT, which is not a class"):
        GDClassifier().fit(np.eye(3), np.array([1, 2, "NaT"], "M8[D]"))


@pytest.mark.parametrize(("kind", "labels"), [("boolean", [False, True]), ("Int64", [2**53, 2**53 + 1])])
def test_nullable_labels_keep_their_type(kind, labels):
    X, y = np.arange(8.0)[:, None], pd.Series(np.repeat(labels, 4), dtype=kind)
    predicted = GDClassifier().fit(X, y).predict(X)
    assert (predicted.dtype, predicted.tolist()) == (y.dtype.numpy_dtype, y.tolist())


def test_a_vector_with_the_index_in_another_order_gets_a_warning():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    y, model = X.a + np.sin(X.b), GDRegressor()
    for name, call in [
        ("y", lambda: GDRegressor().partial_fit(X, y[::-1])),
        ("sample_weight", lambda: model.fit(X, y, abs(y)[::-1])),
        ("y", lambda: model.score(X, y[::-1])),
        ("offset", lambda: model.predict(X, offset=y[::-1])),
        ("clusters", lambda: model.fit(X, y).summary(X, y, clusters=(y > 0)[::-1])),
    ]:
        with pytest.warns(DataWarning, match=f"{name} has the index of X in another order"):
            call()
    for index in (np.arange(30) + 5, [f"row {i}" for i in range(30)], pd.MultiIndex.from_frame(X)):
        assert model.fit(X.set_axis(index), y).coef_ == pytest.approx(GDRegressor().fit(X, y).coef_)


def test_a_polars_column_of_an_extension_type_is_left_out():
    months = pl.from_pandas(pd.DataFrame({"month": pd.period_range("2024-01", periods=6, freq="M")}))
    with pytest.warns(DataWarning, match="Left out 'month'"):
        model = GDRegressor().fit(months.with_columns(x=np.arange(6.0)), 2 * np.arange(6.0))
    assert model.coef_ == pytest.approx([2.0])


@pytest.mark.parametrize("kind", ["string[python]", "string[pyarrow]", "str", "category"])
@pytest.mark.parametrize("rows", [900, 600_000])
def test_text_in_any_storage_gives_the_means_of_its_levels(kind, rows):
    labels = np.array(["north", None, "süd", "west", None, "north"], object)
    level = np.random.default_rng(0).integers(6, size=rows)
    zone = pd.Series(labels[level], dtype=kind)
    frame, y = pd.concat([zone[:7], zone[7:300], zone[300:]]).to_frame("zone"), 1.0 * level
    with pytest.warns(DataWarning, match=f"{zone.isna().sum():,} missing"):
        model = GDRegressor().fit(frame, y)
    means = pd.Series(y).groupby(labels[level], dropna=False).transform("mean")
    np.testing.assert_allclose(model.predict(frame), means, atol=1e-8)
    np.testing.assert_allclose(model.predict(frame[frame.zone.isna()]), means[zone.isna()], atol=1e-8)
