"""ml_explain_terms, ml_features and the other readers of a model, on every kind of column."""

import re
from xml.etree import ElementTree

import pytest

MARKUP = '<b>&"x'
CREATE_TABLE = f"""
CREATE TABLE orders AS
WITH flags AS (
    SELECT i, date '2024-01-01' + abs(hashint4(i)) % 364 AS day,
           hashtext('word' || i) % 4 = 0 AS has_word, hashtext('tag' || i) % 4 = 0 AS has_tag,
           hashtext('path' || i) % 4 = 0 AS has_path
    FROM generate_series(1, 600) i)
SELECT i AS row_id, day, sin(i) AS noise, 'c' || abs(hashint4(-i)) % 120 AS city,
       concat_ws(' ', 'please check item', 'w' || i % 17,
                 CASE WHEN has_word THEN 'refund' ELSE 'thank' || i % 9 END,
                 'v' || i % 13, 'today') AS body,
       ARRAY['t' || i % 5, CASE WHEN has_tag THEN '{MARKUP}' END] AS tags,
       jsonb_build_object('size', i % 11, '{MARKUP}', has_path) AS attributes,
       10.0::float8 * (has_word::int + has_tag::int + has_path::int
                       + (extract(isodow FROM day) = 7)::int) AS amount,
       has_word OR has_tag AS returned,
       has_word AND has_tag AND has_path OR extract(isodow FROM day) = 7 AS is_planted
FROM flags
"""
COLUMNS = ["day", "noise", "city", "body", "tags", "attributes"]
OPTIONS = {"features": COLUMNS, "encode": {"body": "text"}, "max_categories": 50}
LEARNERS = {
    "linear": ("linear", "amount", {"alpha": 0.001}),
    "logistic": ("logistic", "returned", {"alpha": 0.01}),
    "linear_svm": ("svm", "returned", {"kernel": "linear"}),
    "kernel_svm": ("svm", "returned", {"kernel": "rbf"}),
    "tree": ("tree", "amount", {}),
    "forest": ("forest", "amount", {"n_estimators": 5}),
    "boosting": ("boosting", "amount", {"n_estimators": 20, "learning_rate": 0.3}),
    "knn": ("knn", "amount", {}),
    "bayes": ("bayes", "returned", {}),
}


@pytest.fixture(scope="module")
def orders_db(module_db):
    module_db.execute(CREATE_TABLE)
    for name, (learner, target, options) in LEARNERS.items():
        module_db.execute(
            f"SELECT ml_save('{name}', ml_train_{learner}(o, '{target}', %s)) FROM orders o",
            OPTIONS | options,
        )
    module_db.execute("CREATE TABLE sample AS SELECT * FROM orders WHERE row_id <= 20")
    return module_db


@pytest.mark.parametrize("name", LEARNERS)
def test_terms_sum_to_the_columns_and_to_the_score(orders_db, name):
    source = "FROM orders o, {}(%s::text, o) WHERE row_id = 3 GROUP BY 1"
    by_term, by_column = (
        dict(orders_db.rows(f"SELECT feature, sum(contribution) {source.format(function)}", name))
        for function in ("ml_explain_terms", "ml_explain")
    )
    assert set(by_term) <= set(by_column) == {*COLUMNS, "(baseline)"}
    assert {column: by_term.get(column, 0) for column in by_column} == pytest.approx(by_column)
    score = orders_db.one("SELECT ml_decision(%s::text, o) FROM orders o WHERE row_id = 3", name)
    assert sum(by_term.values()) == pytest.approx(score)


@pytest.mark.parametrize(
    ("column", "expected_term"),
    [("body", "refu"), ("tags", MARKUP), ("attributes", "<b>&"), ("day", "day_of_week(day)")],
)
def test_the_planted_term_has_the_largest_contribution(orders_db, column, expected_term):
    term = orders_db.one(
        "SELECT term FROM orders o, ml_explain_terms('boosting', o)"
        " WHERE is_planted AND feature = %s GROUP BY term ORDER BY sum(contribution) DESC LIMIT 1",
        column,
    )
    assert expected_term in term


def test_features_lists_the_encoding_of_each_column(orders_db):
    encodings = dict(orders_db.rows("SELECT column_name, encoding FROM ml_features('boosting')"))
    expected = {"day": "calendar", "noise": "number", "city": "target", "body": "text"}
    assert (expected | {"tags": "tags"}).items() <= encodings.items()


def test_the_summary_lists_each_feature_once(orders_db):
    lines = orders_db.one("SELECT ml_summary('forest')").split("gain:\n")[1].splitlines()
    names = [line.rsplit(maxsplit=1)[0].strip() for line in lines if line.endswith("%")]
    assert "day_of_week(day)" in names
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("name", LEARNERS)
def test_reports_and_plots_escape_terms(orders_db, name):
    report = orders_db.one("SELECT ml_report(%s::text, 'sample')", name)
    assert MARKUP not in report
    ElementTree.fromstring(report.removeprefix("<!DOCTYPE html>"))
    assert orders_db.one("SELECT ml_describe(%s::text)", name)["features"][0] == "day"
    query = "SELECT feature FROM ml_permutation_importance(%s::text, 'sample', repeats => 1)"
    assert sorted(orders_db.column(query, name)) == sorted(COLUMNS)


def test_the_boundary_has_numbers_or_categories_on_its_axes(orders_db):
    query = "SELECT ml_plot_boundary('tree', 'sample', %s, 'attributes.size')"
    for feature in "day", "city":
        ElementTree.fromstring(orders_db.one(query, feature))
    for feature in "body", "tags":
        orders_db.fails(query, feature, state="0A000", message=f'"{feature}"')


def test_partial_dependence_of_paths_and_dates(orders_db):
    query = "SELECT value FROM ml_partial_dependence('tree', 'sample', %s)"
    assert orders_db.column(query, "attributes.size") == [str(size) for size in range(11)]
    days = orders_db.column("SELECT DISTINCT day::text FROM sample ORDER BY 1")
    assert [value[:10] for value in orders_db.column(query, "day")] == days
    orders_db.fails(query, "tags", state="0A000", message='"tags"')


def test_partial_dependence_of_a_large_category_has_its_most_frequent_levels(db):
    db.execute(
        "CREATE TABLE t AS SELECT 'c' || CASE WHEN i > 2000 THEN 7 + i % 2 ELSE i % 500 END"
        " AS city, sin(i) AS y FROM generate_series(1, 2100) i"
    )
    model = db.one("SELECT ml_train_tree(t, 'y') FROM t")
    query = "SELECT value FROM ml_partial_dependence(%s, 't', 'city', points => 2)"
    assert db.column(query, model) == ["c7", "c8"]


def test_dot_escapes_json_keys(db):
    db.execute(
        f"CREATE TABLE t AS SELECT jsonb_build_object('{MARKUP}', i % 2) AS attributes,"
        " i % 2 * 1.5 AS y FROM generate_series(1, 100) i"
    )
    dot = db.one("SELECT ml_export(ml_train_tree(t, 'y'), 'dot') FROM t")
    labels = re.findall(r'-> \d+ \[label="((?:[^"\\]|\\.)*)"\];', dot)
    assert len(labels) == 2
    assert all(label.startswith("attributes.") and "<b>" in label for label in labels)
