"""Support vector regression of a target that is small relative to `epsilon`."""

import numpy as np
import pytest
from sklearn.svm import SVR


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_targets_within_epsilon_match_libsvm_constant(db, loss):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = 0.02 + 0.005 * x[:, 0] + 0.001 * rng.normal(size=500)
    db.load_xy("t", x, y)
    model = db.one("SELECT ml_train_svm(t, 'y', %s) FROM t", {"loss": loss})
    assert ['"epsilon"' in notice.message for notice in db.notices] == [True]
    expected = SVR(kernel="linear").fit(x, y).predict(x)
    assert db.array("SELECT ml_predict(%s, t) FROM t", model) == pytest.approx(expected)
