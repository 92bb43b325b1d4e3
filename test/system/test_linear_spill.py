"""A linear fit does not depend on whether its rows fit in memory."""

import pytest
from numpy.testing import assert_allclose

from support.linear import get_estimates


@pytest.fixture(scope="module")
def tables(module_db):
    columns = ", ".join(f"sin(i * {j}.7) AS x{j}" for j in range(1, 20))
    module_db.execute(
        f"""CREATE TABLE amounts AS
            SELECT *, x1 - x2 + (c = '1')::int + tan(x3 * 1000) AS y
            FROM (SELECT (i % 7)::text AS c, {columns} FROM generate_series(1, 200000) i) s"""
    )
    module_db.execute("CREATE VIEW signs AS SELECT x1, x2, x4, x5, c, y > 0 AS y FROM amounts")
    return module_db


@pytest.mark.parametrize(
    ("source", "learner", "options"),
    [
        ("amounts", "linear", {"loss": "huber"}),
        ("amounts", "linear", {"loss": "quantile", "quantile": 0.8}),
        ("amounts", "linear", {"basis": {"x1": "spline:4"}}),
        ("amounts", "svm", {"loss": "squared_hinge"}),
        ("signs", "svm", {}),
        ("signs", "logistic", {"basis": {"x1": "spline:12", "x2": "poly:8"}}),
    ],
)
def test_spilled_fit_matches_in_memory_fit(tables, source, learner, options):
    fits = []
    for budget in ("2GB", "24MB"):
        with tables.settings({"fitmodel.max_memory": budget}):
            tables.execute("SELECT ml_fit('m', %s, 'y', %s, %s, 0)", source, learner, options)
            assert not [notice for notice in tables.notices if notice.severity == "WARNING"]
            fits.append(get_estimates(tables, tables.one("SELECT ml_model('m')")))
    assert_allclose(*fits, rtol=1e-6, atol=1e-7)
