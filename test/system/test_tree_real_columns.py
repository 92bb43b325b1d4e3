"""A `real` takes the same branch whether it is widened to float8 or parsed from JSON text."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

LEARNERS = {
    "tree": {"min_samples_leaf": 1, "max_depth": 30, "prune": "none"},
    "forest": {"n_estimators": 10},
    "boosting": {"n_estimators": 20, "min_samples_leaf": 1},
}


def test_row_and_json_agree_halfway_between_two_reals(db):
    db.execute("CREATE TABLE t AS SELECT x::real, y FROM (VALUES (0.2, 1.5), (0.4, 2.5)) v (x, y)")
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", LEARNERS["tree"])
    query = "SELECT ml_predict(%s, r), ml_predict(%s, to_jsonb(r)) FROM (SELECT 0.3::real AS x) r"
    # In float32, 0.3 is 0.30000001192, above the mean of 0.2 and 0.4, 0.30000000447.
    assert db.row(query, model, model) == (2.5, 2.5)


def make_values(generator, distribution, count):
    if distribution == "decimals":
        return generator.choice(np.arange(-2000, 2000), count, replace=False) / 10
    if distribution == "adjacent":
        first = np.float32(0.7).view(np.int32)
        return (first + np.arange(count, dtype=np.int32)).view(np.float32)
    if distribution == "large_integers":
        return generator.integers(2**21, 2**27, count)
    return generator.choice([-1, 1], count) * 10 ** generator.uniform(-44, 38, count)


@pytest.mark.parametrize("algorithm", LEARNERS)
@pytest.mark.parametrize("column", ["x", "ARRAY[x]"])
@pytest.mark.parametrize("distribution", ["decimals", "adjacent", "large_integers", "any_exponent"])
@pytest.mark.parametrize("count", [100, 600], ids=["exact_bins", "quantile_bins"])
def test_row_and_json_agree_at_every_threshold(db, algorithm, column, distribution, count):
    generator = np.random.default_rng(count)
    x = np.unique(make_values(generator, distribution, count).astype(np.float32)).astype(float)
    db.load("t", {"x": x, "y": generator.normal(size=len(x))}, {"x": "real"})
    model = db.one(
        f"SELECT ml_train_{algorithm}(r, 'y', %s) FROM (SELECT {column} AS x, y FROM t) r",
        LEARNERS[algorithm] | {"max_bins": 255},
    )
    # A threshold is the mean of two training values. These are the reals at and around the means.
    means = np.concatenate([x[gap:] / 2 + x[:-gap] / 2 for gap in range(1, 9)]).astype(np.float32)
    probes = np.unique(
        [np.nextafter(means, np.float32(end)) for end in (-np.inf, np.inf)] + [means]
    )
    rows = db.rows(
        f"""SELECT ml_predict(m, r), ml_predict(m, to_jsonb(r))
            FROM (SELECT %s::bytea AS m) model,
                 (SELECT {column} AS x FROM unnest(%s::float8[]::real[]) x) r""",
        model,
        probes.astype(float),
    )
    from_row, from_json = np.transpose(rows)
    assert len(set(from_row)) > 20
    assert_array_equal(from_json, from_row)


def test_adjacent_reals_are_separated(db):
    x = make_values(None, "adjacent", 200).astype(float)
    db.load("t", {"x": x, "y": np.arange(200.0) + 0.5}, {"x": "real"})
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", LEARNERS["tree"])
    assert db.one("SELECT bool_and(ml_predict(%s, to_jsonb(t)) = y) FROM t", model)
