"""Rules, nodes, pruning paths and importance."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

FULL_DEPTH_OPTIONS = {"min_samples_leaf": 1, "min_samples_split": 2, "max_depth": 100}


def test_summary_lists_rules_of_small_tree(db):
    db.load(
        "t",
        {
            "plan": ["a"] * 4 + ["b"] * 4 + [None] * 4,
            "age": [20, 30, 41, 50] * 3,
            "y": ["no", "no", "yes", "yes"] + ["no"] * 8,
        },
    )
    summary = db.one("SELECT ml_summary(ml_train_tree(t, 'y', %s)) FROM t", FULL_DEPTH_OPTIONS)
    lines = summary.splitlines()
    assert sorted(lines[lines.index("Rules (* marks a leaf):") + 1 :]) == [
        "    age <= 35: no (100%), 2 rows *",
        "    age > 35: yes (100%), 2 rows *",
        "  plan = a: no (50%), 4 rows",
        "  plan = b or null: no (100%), 8 rows *",
        "all rows: no (83%), 12 rows",
    ]


@pytest.mark.parametrize(
    ("column", "conditions"),
    [
        ("i > 2", {"x = false", "x = true"}),
        ("date '2024-01-01' + 2 * i", {"x <= 2024-01-06", "x > 2024-01-06"}),
        ("1700000000.0 + i", {"x <= 1700000002.5", "x > 1700000002.5"}),
        ("CASE WHEN i > 2 THEN i END", {"x is null", "x is not null"}),
    ],
)
def test_conditions_are_formatted_by_column_type(db, column, conditions):
    rows = f"SELECT {column} AS x, i > 2 AS y FROM generate_series(1, 4) i"
    model = db.one(f"SELECT ml_train_tree(t, 'y', %s) FROM ({rows}) t", FULL_DEPTH_OPTIONS)
    actual = db.column("SELECT condition FROM ml_tree_nodes(%s) WHERE is_leaf", model)
    assert set(actual) == conditions


@pytest.fixture
def fitted_trees(db):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3)).astype(np.float32).astype(float)
    y = x[:, 0] * x[:, 1] + rng.normal(size=300)
    db.load_xy("t", x, y)
    limits = {"min_samples_leaf": 12, "max_depth": 6}
    model = db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", limits)
    return model, DecisionTreeRegressor(**limits).fit(x, y), x, y


def test_nodes_match_sklearn(db, fitted_trees):
    model, reference = fitted_trees[0], fitted_trees[1].tree_
    reference_indexes = {1: 0}
    nodes = db.dicts("SELECT * FROM ml_tree_nodes(%s) ORDER BY node", model)
    assert len(nodes) == reference.node_count
    for node in nodes:
        index = reference_indexes[node["node"]]
        assert node["rows"] == node["weight"] == reference.n_node_samples[index]
        assert node["value"] == pytest.approx(reference.value[index].item(), abs=1e-7)
        assert node["impurity"] == pytest.approx(reference.impurity[index])
        assert node["is_leaf"] == (reference.children_left[index] < 0)
        if not node["is_leaf"]:
            assert node["feature"] == f"x{reference.feature[index] + 1}"
            assert node["threshold"] == pytest.approx(reference.threshold[index])
            reference_indexes[node["left_child"]] = reference.children_left[index]
            reference_indexes[node["right_child"]] = reference.children_right[index]


def test_pruning_path_and_importance_match_sklearn(db, fitted_trees):
    model, reference, x, y = fitted_trees
    path, expected = (
        db.frame("SELECT * FROM ml_pruning_path(%s)", model),
        reference.cost_complexity_pruning_path(x, y),
    )
    np.testing.assert_allclose(path.alpha, expected.ccp_alphas, 1e-6)
    np.testing.assert_allclose(path.error, expected.impurities, 1e-6)
    assert (path.leaves.iloc[0], path.leaves.iloc[-1]) == (reference.get_n_leaves(), 1)
    importance = db.array("SELECT importance FROM ml_importance(%s) ORDER BY feature", model)
    np.testing.assert_allclose(importance, reference.feature_importances_, 1e-6)


def test_nodes_of_an_ensemble_reproduce_its_prediction(db):
    rng = np.random.default_rng(1)
    kind, x = rng.choice(list("abcdef"), 300), rng.normal(size=300)
    db.load(
        "t", {"kind": kind, "x": x, "y": np.where(x > 1, "far", np.where(kind < "c", "p", "q"))}
    )
    options = {"n_estimators": 5, "min_samples_leaf": 20}
    db.execute("SELECT ml_save('f', ml_train_forest(t, 'y', %s)) FROM t", options)
    nodes = {(n["tree"], n["node"]): n for n in db.dicts("SELECT * FROM ml_tree_nodes('f')")}
    for row in ({"kind": "a", "x": 0.5}, {"kind": "e", "x": 0.9}, {"kind": None, "x": None}):
        probabilities = []
        for tree in range(1, 6):
            node = nodes[tree, 1]
            while not node["is_leaf"]:
                value = row[node["feature"]]
                if value is None:
                    goes_left = node["null_goes_left"]
                elif node["feature"] == "kind":
                    goes_left = value in node["left_levels"]
                else:
                    goes_left = value <= node["threshold"]
                node = nodes[tree, node["left_child" if goes_left else "right_child"]]
            probabilities.append(node["shares"])
        assert db.one("SELECT ml_proba('f', %s)", row) == pytest.approx(
            np.mean(probabilities, axis=0)
        )
    assert db.column("SELECT DISTINCT tree FROM ml_tree_nodes('f', 4)") == [4]
    db.fails("SELECT * FROM ml_tree_nodes('f', 0)", state="22023", hint="from 1")
    db.fails("SELECT * FROM ml_pruning_path('f')", state="0A000", message="forest")
    db.fails("SELECT ml_tree_nodes(ml_train_knn(t, 'y')) FROM t", state="0A000", message="knn")


def test_long_summary_is_truncated_with_note(db):
    rows = "SELECT i AS x, sin(i * i) AS y FROM generate_series(1, 2000) i"
    summary = db.one(
        f"SELECT ml_summary(ml_train_tree(t, 'y', %s)) FROM ({rows}) t", FULL_DEPTH_OPTIONS
    )
    assert len(summary.splitlines()) < 420
    assert "ml_tree_nodes() lists them all" in summary


def test_interval_values_are_formatted_as_intervals(db):
    db.execute(
        "CREATE TABLE t (wait, y) AS VALUES"
        " (interval '2 days', interval '90 minutes'), (interval '3 days', interval '-1 day')"
    )
    model = db.one("SELECT ml_train_tree(t, 'y') FROM t")
    rules = db.one("SELECT ml_summary(%s)", model)
    assert "wait <= 2 days 12:00:00: 01:30:00," in rules
    assert "wait > 2 days 12:00:00: -1 days," in rules
    value_query = "SELECT value FROM t, ml_explain(%s, t) WHERE feature = 'wait' ORDER BY wait"
    assert db.column(value_query, model) == ["2 days", "3 days"]
