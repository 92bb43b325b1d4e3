"""ml_import against the predictions of LightGBM and XGBoost."""

import json

import numpy as np
import pandas as pd
import pytest

from support.database import read_real_table

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost", minversion="3.1")

IMPORT = "SELECT ml_import(%s, %s, %s)"


def make_frame(row_count=600):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {
            "size": np.where(rng.random(row_count) < 0.15, np.nan, rng.normal(size=row_count)),
            "count": rng.integers(-3, 4, row_count),
            "city": pd.Categorical(rng.choice(["O'Hare", "<b>", "서울", "a\\b", None], row_count)),
            "code": pd.Categorical(rng.integers(0, 90, row_count) * 7),
        }
    )
    signal = (
        x["size"].fillna(2)
        + (x["count"] == 0)
        + x.city.isin(["서울", "a\\b"])
        + 2 * x.city.isna()
        + x.code.astype(int) % 3
        + rng.normal(size=row_count) / 3
    ).to_numpy()
    return x, signal - signal.min() + 0.1


X, SIGNAL = make_frame()
BINARY_LABELS, MULTICLASS_LABELS = (pd.qcut(SIGNAL, k, labels=False) for k in (2, 3))


def load_frame(db, table, frame):
    object_columns = {c: frame[c].astype(object) for c in frame.select_dtypes("category")}
    db.load(table, frame.assign(**object_columns, row_id=np.arange(len(frame))))


@pytest.fixture(scope="module")
def mixed_db(module_db):
    load_frame(module_db, "mixed", X)
    return module_db


def predict_table(db, model, table, expected):
    function = "ml_proba" if expected.ndim == 2 else "ml_predict"
    return db.array(f"SELECT {function}(%s, t) FROM {table} t ORDER BY row_id", model)


def train_lightgbm(x=X, y=SIGNAL, rounds=12, categories="auto", **parameters):
    parameters = {"verbose": -1, "min_data_per_group": 2, "min_data_in_leaf": 5} | parameters
    return lightgbm.train(
        parameters, lightgbm.Dataset(x, y, categorical_feature=categories), rounds
    )


def make_dmatrix(x, y=None, **options):
    return xgboost.DMatrix(x, y, enable_categorical=True, **options)


def train_xgboost(x=X, y=SIGNAL, rounds=12, **parameters):
    return xgboost.train(parameters, make_dmatrix(x, y), rounds)


def serialize_booster(booster):
    if isinstance(booster, lightgbm.Booster):
        return "lightgbm", booster.model_to_string()
    return "xgboost", booster.save_raw("json").decode()


def import_booster(db, booster, **options):
    return db.one(IMPORT, *serialize_booster(booster), options)


def import_and_compare(db, booster, x=X, table="mixed", **options):
    """XGBoost adds in float32, so its rounding error is relative to the largest prediction."""
    model = import_booster(db, booster, **options)
    is_lightgbm = isinstance(booster, lightgbm.Booster)
    expected = booster.predict(x if is_lightgbm else make_dmatrix(x))
    tolerance = (1e-12 if is_lightgbm else 1e-6) * np.abs(expected).max()
    np.testing.assert_allclose(
        predict_table(db, model, table, expected), expected, rtol=0, atol=tolerance
    )
    return model


@pytest.mark.parametrize(
    "parameters",
    [
        *({"objective": o} for o in "l2 l1 huber fair quantile mape poisson gamma tweedie".split()),
        {"objective": "binary", "y": BINARY_LABELS},
        {"objective": "binary", "y": BINARY_LABELS, "sigmoid": 0.7},
        {"objective": "cross_entropy", "y": BINARY_LABELS},
        {"objective": "multiclass", "y": BINARY_LABELS, "num_class": 2},
        {"objective": "multiclass", "y": MULTICLASS_LABELS, "num_class": 3},
        {
            "objective": "binary",
            "y": BINARY_LABELS,
            "boosting": "rf",
            "subsample": 0.6,
            "subsample_freq": 1,
        },
        {"boosting": "dart"},
        {"use_missing": False},
        {"min_data_in_leaf": 10_000},
    ],
)
def test_predictions_match_lightgbm(mixed_db, parameters):
    import_and_compare(mixed_db, train_lightgbm(**parameters))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "parameters",
    [
        *(
            {"objective": f"reg:{o}"}
            for o in "squarederror squaredlogerror absoluteerror gamma tweedie".split()
        ),
        {"objective": "reg:pseudohubererror", "base_score": 3},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"objective": "count:poisson"},
        {"objective": "survival:cox", "eta": 0.05},
        {"objective": "rank:pairwise", "y": MULTICLASS_LABELS},
        {"objective": "binary:logistic", "y": MULTICLASS_LABELS == 0},
        {"objective": "reg:logistic", "y": SIGNAL / SIGNAL.max()},
        {"objective": "multi:softprob", "y": MULTICLASS_LABELS == 0, "num_class": 2},
        {
            "objective": "multi:softprob",
            "y": MULTICLASS_LABELS,
            "num_class": 3,
            "num_parallel_tree": 2,
        },
        {"booster": "dart", "rate_drop": 0.3},
        {"max_cat_to_onehot": 200},
        {"x": X[["size", "count"]], "tree_method": "exact", "gamma": 5},
    ],
)
def test_predictions_match_xgboost(mixed_db, parameters):
    import_and_compare(mixed_db, train_xgboost(**parameters), parameters.get("x", X))


def test_xgboost_rounds_values_to_float32(db):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 1))
    booster = train_xgboost(x, np.sin(9 * x[:, 0]))
    trees = json.loads(serialize_booster(booster)[1])["learner"]["gradient_booster"]["model"][
        "trees"
    ]
    thresholds = np.unique(np.concatenate([np.float32(t["split_conditions"]) for t in trees]))
    midpoints = (thresholds.astype(float) + np.nextafter(thresholds, np.float32(-np.inf))) / 2
    edges = np.concatenate(
        [thresholds, midpoints, np.nextafter(midpoints, 9), np.nextafter(midpoints, -9)]
    )
    load_frame(db, "edges", pd.DataFrame({"x1": edges}))
    import_and_compare(db, booster, edges[:, None], "edges")


def test_lightgbm_reads_tiny_and_unexpected_missing_values_as_zero(db):
    x = np.repeat([-1.0, 0, 1], 30)[:, None]
    tiny = float(np.float32(1e-35))
    edges = np.array([np.nan, 0, tiny, -tiny, 2 * tiny, -2 * tiny])
    load_frame(db, "edges", pd.DataFrame({"x1": edges}))
    import_and_compare(db, train_lightgbm(x, x[:, 0] ** 2 + x[:, 0] / 2), edges[:, None], "edges")


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_unlisted_category_codes_are_not_treated_as_null(db, library):
    rng = np.random.default_rng(2)
    codes = rng.choice([0, 1, 2, 3, 9, np.nan], (400, 1))
    y = np.isin(codes[:, 0], [1, 2]) + 1.2 * np.isnan(codes[:, 0]) + rng.normal(size=400) / 9
    test_codes = np.array([*range(12), 5000, np.nan])[:, None]
    load_frame(db, "codes", pd.DataFrame({"x1": test_codes[:, 0]}))
    if library == "lightgbm":
        booster = train_lightgbm(codes, y, categories=[0])
        expected = booster.predict(test_codes)
    else:
        booster = xgboost.train(
            {"max_cat_to_onehot": 1}, make_dmatrix(codes, y, feature_types=["c"]), 5
        )
        expected = booster.predict(make_dmatrix(test_codes, feature_types=["c"]))
    model = import_booster(db, booster)
    np.testing.assert_allclose(predict_table(db, model, "codes", expected), expected, atol=1e-6)
    sql = db.one("SELECT ml_export(%s, 'sql')", model)
    exported = db.array(f"SELECT {sql} FROM codes ORDER BY row_id")
    np.testing.assert_allclose(exported, expected, atol=1e-6)


def test_ordered_pandas_categories_require_categorical_option(mixed_db):
    x = X.assign(city=X.city.cat.as_ordered())
    booster = train_lightgbm(x)
    mixed_db.fails(IMPORT, *serialize_booster(booster), {}, state="22023", hint='"categorical"')
    import_and_compare(mixed_db, booster, x, categorical=["city", "code"])


def test_constant_pandas_category_does_not_shift_other_labels(db):
    x = pd.concat([pd.DataFrame({"same": pd.Categorical(["a"] * len(X))}), X], axis=1)
    load_frame(db, "constant", x)
    import_and_compare(db, train_lightgbm(x), x, "constant")


def test_options_name_features_target_and_classes(mixed_db):
    booster = train_lightgbm(X[["size", "count"]].to_numpy(), BINARY_LABELS, objective="binary")
    names = {"features": ["size", "count"], "target": "big", "classes": ["no", "yes"]}
    model = import_and_compare(mixed_db, booster, X[["size", "count"]].to_numpy(), **names)
    description = mixed_db.one("SELECT ml_describe(%s)", model)
    assert {key: description[key] for key in names} == names
    assert (description["positive"], description["imported_from"]) == ("yes", "LightGBM")
    for options, message in (
        ({"features": ["size"]}, "has length 1, but the model requires 2"),
        ({"classes": ["a", "a"]}, "twice"),
        ({"n_estimators": 13}, "has 12 rounds"),
        ({"feature": []}, "feature"),
    ):
        mixed_db.fails(IMPORT, *serialize_booster(booster), options, state="22023", message=message)


def test_best_iteration_applies_only_to_sklearn_api_files(mixed_db, tmp_path):
    estimator = xgboost.XGBRegressor(early_stopping_rounds=3, enable_categorical=True)
    estimator.fit(X[:300], SIGNAL[:300], eval_set=[(X[300:], SIGNAL[300:])], verbose=False)
    import_and_compare(mixed_db, estimator.get_booster())
    estimator.save_model(tmp_path / "model.json")
    model = mixed_db.one(IMPORT, "xgboost", (tmp_path / "model.json").read_text(), {})
    assert f"keeping {estimator.best_iteration + 1} of" in mixed_db.notices[0].message
    np.testing.assert_allclose(
        predict_table(mixed_db, model, "mixed", SIGNAL), estimator.predict(X), 2e-6
    )


def test_xgboost_file_with_nan_literal_is_accepted(mixed_db):
    booster = train_xgboost()
    text = serialize_booster(booster)[1]
    assert "1E-45" in text
    assert mixed_db.one(IMPORT, "xgboost", text.replace("1E-45", "NaN"), {}) == import_booster(
        mixed_db, booster
    )


@pytest.mark.parametrize(
    ("train", "parameters", "message"),
    [
        (train_lightgbm, {"linear_tree": True}, "linear_tree"),
        (train_lightgbm, {"zero_as_missing": True}, "zero_as_missing"),
        (train_lightgbm, {"reg_sqrt": True}, "reg_sqrt"),
        (
            train_lightgbm,
            {"objective": "ova", "y": MULTICLASS_LABELS, "num_class": 3},
            "multiclassova",
        ),
        (train_lightgbm, {"objective": lambda f, _: (f - SIGNAL, f * 0 + 1)}, "custom"),
        (train_xgboost, {"booster": "gblinear", "x": X[["count"]]}, "gblinear"),
        (train_xgboost, {"objective": "binary:hinge", "y": BINARY_LABELS}, "binary:hinge"),
        (train_xgboost, {"y": np.c_[SIGNAL, BINARY_LABELS]}, "more than one target"),
        (
            train_xgboost,
            {
                "objective": "multi:softprob",
                "y": MULTICLASS_LABELS,
                "num_class": 3,
                "x": X[["count"]],
                "multi_strategy": "multi_output_tree",
            },
            "multi_output_tree",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_unsupported_feature_is_named_in_error(mixed_db, train, parameters, message):
    mixed_db.fails(
        IMPORT, *serialize_booster(train(**parameters)), {}, state="0A000", message=message
    )


def test_malformed_files_are_rejected(mixed_db):
    text = train_lightgbm().model_to_string()
    for malformed_text in (
        "",
        "tree",
        text[: len(text) // 2],
        text.replace("num_leaves=31", "num_leaves=9"),
    ):
        mixed_db.fails(IMPORT, "lightgbm", malformed_text, {}, state="22023", message="LightGBM")
    cyclic_model = json.loads(serialize_booster(train_xgboost())[1])
    cyclic_model["learner"]["gradient_booster"]["model"]["trees"][0]["left_children"][1] = 1
    for malformed_text in (text, "{}", json.dumps(cyclic_model)):
        mixed_db.fails(IMPORT, "xgboost", malformed_text, {}, state="22023", message="XGBoost")
    mixed_db.fails(IMPORT, "xgbost", "", {}, state="22023", hint='Did you mean "xgboost"')
    assert mixed_db.one(IMPORT, "lightgbm", text.replace("\n", "\r\n"), {}) == mixed_db.one(
        IMPORT, "lightgbm", text, {}
    )


def compute_contributions(db, model, table, features, row_count):
    """(row, class, feature and then the baseline), as the libraries order them."""
    contributions = db.frame(
        f"SELECT row_id, e.* FROM {table} t, ml_explain(%s, t) e WHERE row_id < {row_count}", model
    )
    pivoted = contributions.fillna({"class": ""}).pivot(
        index=["row_id", "class"], columns="feature", values="contribution"
    )
    return pivoted[[*features, "(baseline)"]].to_numpy().reshape(row_count, -1)


def test_shap_values_match_lightgbm_and_xgboost(mixed_db):
    booster = train_lightgbm(y=MULTICLASS_LABELS, objective="multiclass", num_class=3)
    actual = compute_contributions(mixed_db, import_booster(mixed_db, booster), "mixed", X, 100)
    np.testing.assert_allclose(actual, booster.predict(X[:100], pred_contrib=True), atol=1e-12)
    booster = train_xgboost()
    actual = compute_contributions(mixed_db, import_booster(mixed_db, booster), "mixed", X, 100)
    np.testing.assert_allclose(
        actual, booster.predict(make_dmatrix(X[:100]), pred_contribs=True), atol=1e-5
    )


def test_importance_matches_lightgbm_gain(mixed_db):
    booster = train_lightgbm()
    gains = booster.feature_importance("gain")
    actual = dict(
        mixed_db.rows("SELECT * FROM ml_importance(%s)", import_booster(mixed_db, booster))
    )
    assert [actual[name] for name in X] == pytest.approx(gains / gains.sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("table", "target", "objectives"),
    [
        ("adult", "income", ("binary", "binary:logistic")),
        ("ames", "sale_price", ("regression", "reg:squarederror")),
        ("penguins", "species", ("multiclass", "multi:softprob")),
    ],
)
def test_predictions_match_on_real_datasets(db, table, target, objectives):
    frame = read_real_table(table).drop(columns=["id", "pid", "train"], errors="ignore")[:4000]
    y = frame.pop(target)
    y = y if table == "ames" else pd.factorize(y)[0]
    x = frame.astype({c: "category" for c in frame.select_dtypes(exclude=["number", "bool"])})
    load_frame(db, "real", x)
    classes = {"num_class": 3} if table == "penguins" else {}
    booster = train_lightgbm(x, y, 100, objective=objectives[0], **classes)
    expected = booster.predict(x[:30], pred_contrib=True)
    actual = compute_contributions(db, import_and_compare(db, booster, x, "real"), "real", x, 30)
    np.testing.assert_allclose(actual, expected, atol=1e-12 * np.abs(expected).max())
    import_and_compare(db, train_xgboost(x, y, 50, objective=objectives[1], **classes), x, "real")


@pytest.mark.parametrize("train", [train_lightgbm, train_xgboost])
def test_big_integer_categories_are_preserved(db, train):
    codes = np.arange(200) % 4
    x = pd.DataFrame({"c": pd.Categorical.from_codes(codes, 2**62 + np.array([1, 2, 3, 5000]))})
    load_frame(db, "big", x)
    import_and_compare(db, train(x, 10.0 * codes), x, "big")


@pytest.mark.parametrize("code_count", [2, 3, 6])
def test_ordered_category_with_another_categorical_feature(db, code_count):
    rng = np.random.default_rng(3)
    size, store = rng.integers(3, size=300), rng.integers(code_count, size=300)
    sizes = pd.Categorical.from_codes(size, ["small", "medium", "large"], ordered=True)
    x = pd.DataFrame({"size": sizes, "store": store})
    booster = train_lightgbm(x, size + 3.0 * (store == 1), categories=["store"])
    db.fails(IMPORT, *serialize_booster(booster), {}, state="22023", hint='"categorical"')
    load_frame(db, "stores", x)
    import_and_compare(db, booster, x, "stores", categorical=["size"])


def test_xgboost_ubjson_is_rejected_with_a_hint(db):
    content = bytes(train_xgboost(rounds=1).save_raw("ubj"))
    query = "SELECT ml_import('xgboost', %s::text)"
    db.fails(query, content, state="0A000", message="UBJSON", hint="model.json")


@pytest.mark.parametrize(
    ("train", "parameters"),
    [
        (train_lightgbm, {}),
        (train_lightgbm, {"categories": [0]}),
        *((train_xgboost, {"tree_method": method}) for method in ("hist", "approx", "exact")),
    ],
)
def test_exported_sql_accepts_boolean_and_numeric_indicators(db, train, parameters):
    x = np.tile([0, 1, np.nan, 1, 0, 1, np.nan, 0, 0], 60).reshape(-1, 1)
    booster = train(x, np.nan_to_num(x[:, 0], nan=5), **parameters)
    expected = booster.predict(x[:3] if train is train_lightgbm else make_dmatrix(x[:3]))
    expression = db.one("SELECT ml_export(%s, 'sql')", import_booster(db, booster))
    for column_type in ("boolean", "smallint", "float8", "numeric"):
        rows = f"unnest('{{0, 1, NULL}}'::{column_type}[]) AS t (x1)"
        actual = db.array(f"SELECT {expression} FROM {rows}")
        np.testing.assert_allclose(actual, expected, atol=1e-6)
