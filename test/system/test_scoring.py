"""Scoring: the input formats of x, the planner's rewrite, and model lookup for each row."""

import pytest

from test_columns import FULL_TREE


@pytest.fixture
def shop_db(db):
    """Creates the table `shop` and the model 'm', a tree that fits y exactly."""
    db.execute(
        """CREATE TABLE shop AS SELECT * FROM (VALUES
           (date '2024-01-01', 1, true, 'a', 10.0), ('2024-01-02', 1, true, 'a', 20.0),
           ('2024-01-02', 2, true, 'a', 30.0), ('2024-01-02', 2, false, 'a', 40.0),
           ('2024-01-02', 2, false, 'b', 50.0)) v (day, size, open, kind, y)"""
    )
    options = FULL_TREE | {"categorical": ["size"]}
    db.execute("SELECT ml_save('m', ml_train_tree(shop, 'y', %s)) FROM shop", options)
    return db


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ("""'{"day": "2024-01-01T11:59:59Z", "size": 1, "open": true, "kind": "a"}'""", 10),
        (
            """'{"day": "2024-01-01T11:00-02:00", "size": "1.0",
                "open": "t", "kind": "a"}'::json""",
            20,
        ),
        ("""'["2024-01-02", 2.00, 0, "a"]'::jsonb""", 40),
        ("ROW(timestamp '2024-01-02', 2::real, false, 'b')", 50),
        ("ARRAY['2024-01-02', '2', 'true', 'a']", 30),
        ("'null'::jsonb", None),
        ("to_jsonb(ARRAY['2024-01-02', '2', 'f', 'b'::char(3) || '  '])", 50),
        ("NULL::shop", None),
    ],
)
def test_every_row_format_is_accepted(shop_db, x, expected):
    shop_db.execute("SET TimeZone = 'America/Lima'; SET DateStyle = 'SQL, DMY'")
    assert shop_db.one(f"SELECT ml_predict('m', {x})") == expected


@pytest.mark.parametrize(
    ("x", "state", "message"),
    [
        ("""'{"day": null, "size": 1, "open": true}'""", "42703", '"kind"'),
        ("""'{"day": "01/02/2024", "size": 1, "open": true, "kind": "a"}'""", "42804", '"day"'),
        ("""'{"day": null, "size": 1, "open": [], "kind": "a"}'""", "42804", '"open"'),
        ("""'[20240101, 1, true, "a"]'""", "42804", '"day"'),
        ("ROW(current_date, 1, interval '1s', 'a')", "42804", '"open"'),
        ("ROW(current_date, 'large', true, 'a')", "42804", '"size" must be a number'),
        ("ROW(1, 2)", "22023", "has 2 values"),
        ("ROW(date 'infinity', 1, true, 'a')", "22000", '"day"'),
        ("ARRAY[NULL, 2, 1, 4]", "42804", '"kind" is categorical'),
        ("point(1, 2)", "42804", "point"),
    ],
)
def test_invalid_rows_are_rejected(shop_db, x, state, message):
    assert shop_db.fails(f"SELECT ml_predict('m', {x})", state=state, message=message).message_hint


def test_planner_expands_a_row_into_columns(shop_db):
    plan = shop_db.column("EXPLAIN VERBOSE SELECT ml_predict('m', s) FROM shop s")
    assert "_ml_score" in "".join(plan)


@pytest.mark.parametrize(
    ("source", "expected_sum"),
    [
        ("shop s", 150),
        ("(SELECT *, 1 AS extra FROM shop) s", 150),
        ("generate_series(10, 90, 40) i LEFT JOIN shop s ON y = i", 60),
        ("generate_series(10, 90, 40) i LEFT JOIN (SELECT * FROM shop) s ON y = i", 60),
        ("shop s GROUP BY s", 150),
        ("shop s GROUP BY ROLLUP (s)", 150),
        ("shop s GROUP BY 1", 150),
    ],
)
def test_planner_rewrite_preserves_results(shop_db, source, expected_sum):
    scores = shop_db.column(f"SELECT ml_predict('m', s) FROM {source}")
    assert sum(score for score in scores if score is not None) == expected_sum


def test_prepared_plan_uses_a_new_model_with_different_columns(shop_db):
    shop_db.execute("PREPARE scoring AS SELECT sum(ml_predict('m', s)) FROM shop s")
    assert shop_db.one("EXECUTE scoring") == 150
    shop_db.execute(
        "SELECT ml_save('m', ml_train_tree(t, 'z')) FROM (SELECT y, 7.5 AS z FROM shop) t"
    )
    assert shop_db.one("EXECUTE scoring") == 37.5


def test_cached_expression_sees_every_model_change_in_a_transaction(db):
    db.execute(
        """CREATE FUNCTION get_score() RETURNS float8 LANGUAGE plpgsql AS
           $$ BEGIN RETURN ml_predict('m', ARRAY[0]); END $$;
           CREATE FUNCTION collect_scores() RETURNS float8[] LANGUAGE plpgsql AS $$
           DECLARE scores float8[]; m bytea;
           BEGIN
               FOR i IN 1..3 LOOP
                   m := ml_train_tree(i + 0.5, ARRAY[0]);
                   PERFORM ml_save('m', m);
                   scores := scores || ml_predict(m, ARRAY[0]) || get_score();
               END LOOP;
               BEGIN
                   PERFORM ml_activate('m', 1);
                   scores := scores || get_score();
                   RAISE division_by_zero;
               EXCEPTION WHEN division_by_zero THEN RETURN scores || get_score();
               END;
           END $$"""
    )
    assert db.one("SELECT collect_scores()") == [1.5, 1.5, 2.5, 2.5, 3.5, 3.5, 1.5, 3.5]


@pytest.mark.parametrize("cache_size", ["0", "256MB"])
@pytest.mark.parametrize("row_count", [2, 3000])
def test_model_can_change_on_every_row(db, cache_size, row_count):
    db.execute(f"SET fitmodel.cache_size = '{cache_size}'")
    model_query = f"""SELECT g, ml_train_tree(g * 10000.0 + i, ARRAY[i], %s) AS model
                 FROM generate_series(1, 4) g, generate_series(1, {row_count}) i GROUP BY g"""
    db.execute(f"CREATE TABLE stored AS {model_query}", FULL_TREE)
    for source, order in [("stored", "k, g"), ("computed", "k, g"), ("computed", "g, k")]:
        mismatch_count = db.one(
            f"""WITH computed AS MATERIALIZED ({model_query})
                SELECT count(*) FILTER (WHERE abs(per_row - g * 10000 - 2) > 0.01
                                        OR per_row <> batch)
                FROM (SELECT g, ml_predict(model, ARRAY[2]) AS per_row,
                             ml_predict_batch(model, ARRAY[2]) OVER () AS batch
                      FROM (SELECT * FROM {source}, generate_series(1, 30) k
                          ORDER BY {order}) j) s""",
            FULL_TREE,
        )
        assert mismatch_count == 0


def test_batch_scores_match_row_scores_with_partitions_and_nulls(shop_db):
    mismatch_count = shop_db.one(
        """SELECT count(*) FILTER (WHERE batch IS DISTINCT FROM per_row) FROM (
           SELECT ml_predict('m', s) AS per_row,
                  ml_predict_batch('m', s) OVER (PARTITION BY i % 3 ORDER BY i) AS batch
           FROM generate_series(1, 30000) i LEFT JOIN shop s ON y = i % 7 * 10) j"""
    )
    assert mismatch_count == 0


@pytest.fixture
def classifier_db(db):
    """Saves the model 'c', with P('Yes') = 1/4. The positive class sorts first."""
    db.execute(
        "SELECT ml_save('c', ml_train_tree(y, ARRAY[0])) FROM unnest('{Yes,no,no,no}'::text[]) y"
    )
    return db


def test_labels_and_probabilities(classifier_db):
    assert classifier_db.row(
        """SELECT ml_classes('c'), ml_proba('c', x), ml_proba('c', x, 'no'), ml_predict('c', x),
                  ml_classify('c', x), ml_classify('c', x, NULL::boolean), ml_decision('c', x, 'no')
           FROM (SELECT ARRAY[0]) t (x)"""
    ) == (["Yes", "no"], [0.25, 0.75], 0.75, 0.25, "no", False, 0.75)
    classifier_db.fails("SELECT ml_proba('c', ARRAY[0], 'yes')", hint='Did you mean "Yes"')


def test_ml_decide_minimizes_expected_cost(classifier_db):
    # The expected cost is c / 4 for "no" and 3 / 4 for "Yes", so the threshold is c = 3.
    assert classifier_db.column(
        """SELECT ml_decide('c', ARRAY[0], jsonb_build_object('Yes', jsonb_build_object('no', c)))
           FROM unnest(ARRAY[2.9, 3.1, 1]) c"""
    ) == ["no", "Yes", "no"]
    classifier_db.fails("""SELECT ml_decide('c', ARRAY[0], '{"Yes": 5}')""", state="22023")


def test_wrong_scoring_function_hint_names_the_right_one(shop_db):
    shop_db.fails("SELECT ml_classify('m', s) FROM shop s", hint="ml_predict")
    multiclass_query = "SELECT ml_train_tree(y, ARRAY[0]) FROM unnest('{a,b,c}'::text[]) y"
    shop_db.fails(f"SELECT ml_predict(({multiclass_query}), ARRAY[0])", hint="ml_classify")
    shop_db.fails(f"SELECT ml_decision(({multiclass_query}), ARRAY[0])", message="label")


def test_ml_score_validates_a_direct_call(shop_db):
    call = "SELECT _ml_score('m'::text, 'ml_predict', NULL::{}, NULL::void, '{{a}}', {})"
    shop_db.fails(call.format("text", "1"), state="22023")
    shop_db.fails(call.format("float8", "1, 2"), state="22023")


def test_batch_scoring_uses_the_model_of_a_correlated_subquery(db):
    db.execute(
        """CREATE TABLE models AS
           SELECT g, ml_train_tree(g + 0.5, ARRAY[0]) AS model
               FROM generate_series(0, 2) g GROUP BY g"""
    )
    assert (
        db.column(
            """SELECT ml_predict_batch((SELECT model FROM models WHERE g = i % 3), ARRAY[0]) OVER ()
           FROM generate_series(0, 5) i"""
        )
        == [0.5, 1.5, 2.5] * 2
    )


def test_columns_named_like_row_constructor_fields(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS f1, 2 AS f2, 3 AS f3")
    train_query = (
        "SELECT ml_train_tree(s, 'y', %s) FROM (SELECT *, 4 AS f4, 5 AS a, 0.5 AS y FROM t) s"
    )
    for features, x, message in [
        (["f1", "f2", "f4"], "t", '"f4"'),
        (["f1", "f2", "f4"], "ROW(1, 2, 3)", '"f4"'),
        (["a"], "t", '"a"'),
        (["f2", "f1"], "ROW(1, 2)", "by name and by position"),
    ]:
        model = db.one(train_query, {"features": features})
        db.fails(f"SELECT ml_predict(%s, {x}) FROM t", model, message=message)


def test_expression_index_on_a_prediction_is_used(shop_db):
    score = f"ml_predict('\\x{shop_db.one('SELECT ml_model(%s)', 'm').hex()}'::bytea, shop)"
    shop_db.execute(f"CREATE INDEX ON shop ({score}); SET enable_seqscan = off")
    assert "Index Scan" in shop_db.column(f"EXPLAIN SELECT y FROM shop ORDER BY {score}")[0]


def test_array_form_model_is_evaluated_on_its_training_table(db):
    db.execute(
        "CREATE TABLE t AS SELECT i + 0.5 AS y, ARRAY[0, i] AS x FROM generate_series(1, 4) i"
    )
    model = db.one("SELECT ml_train_tree(y, x, %s) FROM t", FULL_TREE)
    assert db.one("SELECT ml_evaluate(%s, t) FROM t", model)["rmse"] == 0


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM t WHERE a < 0 OR {exists}",
        "SELECT count(*) FILTER (WHERE {exists}) FROM t",
        "SELECT sum(hit::integer) FROM t, LATERAL (SELECT {exists} UNION ALL SELECT false) s (hit)",
        "SELECT count(*) FROM t WHERE {exists}",
    ],
)
def test_row_under_the_outer_join_of_an_exists_subquery_is_null(db, query):
    db.execute(
        """CREATE TABLE t AS SELECT i AS id, i / 7.0 AS a FROM generate_series(1, 300) i;
           CREATE TABLE u AS SELECT id FROM t;
           ANALYZE t, u;
           SELECT ml_save('m', ml_train_linear(t, 'id')) FROM t"""
    )
    # Only u.id = 1 to 5 have a row of t2.
    exists = """EXISTS (SELECT FROM t t2 RIGHT JOIN u ON t2.id = u.id + 295
                        WHERE u.id = t.id AND ml_predict('m', t2) IS NOT NULL)"""
    assert db.one(query.format(exists=exists)) == 5


def test_lookup_by_name_uses_the_index_after_the_catalog_grows(new_database):
    """The lookup plan is saved while the statistics of ml_models describe a single row."""
    db = new_database()
    db.execute(
        """CREATE EXTENSION fitmodel;
           SELECT ml_save('m', ml_train_tree(0.5, ARRAY[0]));
           ANALYZE ml_models;
           SELECT ml_predict('m', ARRAY[0]);
           SELECT ml_save('m' || i, ml_model('m')) FROM generate_series(1, 200) i"""
    )
    scan_count_query = "SELECT pg_stat_get_xact_numscans('ml_models'::regclass)"
    with db.connection.transaction():
        scan_count = db.one(scan_count_query)
        db.execute("SELECT ml_predict('m' || i, ARRAY[0]) FROM generate_series(1, 200) i")
        assert db.one(scan_count_query) == scan_count
        assert db.one("SHOW enable_seqscan") == "on"


def test_array_of_arrays_is_rejected(db):
    with db.connection.transaction(force_rollback=True):
        db.execute("CREATE DOMAIN float_array AS float8[]")
        db.fails(
            "SELECT ml_predict(ml_train_tree(0.5, ARRAY[0]), '{\"{1}\"}'::float_array[])",
            state="42804",
        )
