"""Arrays of labels, which become one indicator per element."""

import numpy as np
import pytest

from test_json_columns import EXACT_TREE

# The target has one bit per tag, so a tree recovers it only from all three indicators.
BITS = "SELECT i % 8 AS bits, i FROM generate_series(1, 160) i"
TAG_NUMBERS = "SELECT n FROM generate_series(0, 2) n WHERE bits >> n & 1 = 1"


def create_tags(db, element):
    """Creates t (tags, y) from an SQL expression of the tag number n."""
    db.execute("CREATE TYPE color AS ENUM ('red', 'green', 'blue')")
    db.execute(
        f"""CREATE TABLE t AS SELECT ARRAY(SELECT {element} FROM ({TAG_NUMBERS}) numbers) AS tags,
            bits::float8 AS y FROM ({BITS}) bits"""
    )
    return db.one("SELECT ml_train_tree(t, 'y', %s) FROM t", EXACT_TREE | {"task": "regression"})


@pytest.mark.parametrize(
    "element",
    [
        "'tag' || n",
        "('tag' || n)::char(6)",
        "(enum_range(NULL::color))[n + 1]",
        "md5(n::text)::uuid",
        "n * 100",
        "n + 9007199254740992",
    ],
)
def test_tags_score_alike_in_every_form(db, element):
    model = create_tags(db, element)
    rows = db.array(
        """SELECT ARRAY[y, ml_predict(m, t), ml_predict(m, to_jsonb(t)), ml_predict(m, ROW(tags)),
                        ml_predict(m, tags), ml_predict_batch(m, t) OVER ()]
           FROM t, (SELECT %s::bytea) model (m)""",
        model,
    )
    assert np.abs(rows - rows[:, :1]).max() < 1e-9


def test_order_repeats_nulls_spelling_and_unseen_tags_do_not_matter(db):
    model = create_tags(db, "'tég' || n")
    tags = [" Tég2", None, "unseen", "te\u0301g0", "tég0"]
    assert db.one("SELECT ml_predict(%s, %s::text[])", model, tags) == pytest.approx(5)
    assert db.one("SELECT ml_predict(%s, %s)", model, {"tags": tags}) == pytest.approx(5)
    for x in "ROW(1)", """'{"tags": {"a": 1}}'::jsonb""":
        db.fails(f"SELECT ml_predict(%s, {x})", model, state="42804", message='column "tags"')


def test_evaluation_and_inspection_read_tags(db):
    model = create_tags(db, "'tag' || n")
    assert db.one("SELECT ml_evaluate(%s, t) FROM t", model)["rmse"] == pytest.approx(0, abs=1e-9)
    ((feature, importance, *_),) = db.rows(
        "SELECT * FROM ml_permutation_importance(%s, 't')", model
    )
    assert feature == "tags" and importance > 0


def test_drift_compares_the_frequencies_of_tags(db):
    db.execute(
        """CREATE TABLE a AS SELECT ARRAY['x', 'y'] AS tags, 'x'::tsvector AS words;
           CREATE TABLE b AS SELECT tags, 'x'::tsvector AS words
           FROM (VALUES (ARRAY['x', 'y', NULL]), (ARRAY['x']), (ARRAY['x'])) v (tags)"""
    )
    tags, words = db.rows("SELECT * FROM ml_drift('a', 'b')")
    assert tags[:2] == ("tags", pytest.approx(0.25 * np.log(1.5) - 0.25 * np.log(0.5)))
    assert words[:2] == ("words", None)
