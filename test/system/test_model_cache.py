"""A decoded model is reused only for the same bytes and settings, and is not decoded per row."""

import itertools

import pytest

from support.database import PARALLEL

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]
POINTS = """(SELECT i, ARRAY(SELECT sin(i * j) FROM generate_series(1, 300) j) AS x
             FROM generate_series(1, 90) i) points"""


@pytest.mark.parametrize(
    ("aggregate", "function"),
    [
        ("""ml_train_pca(x, '{"n_components": 13}')""", "ml_transform"),
        ("""ml_train_svm((i % 3)::text, x, '{"kernel": "rbf"}')""", "ml_proba"),
        ("""ml_train_logistic(i % 2 = 0, x, '{"pca": 13, "alpha": 1}')""", "ml_proba"),
    ],
)
def test_instruction_set_can_change_while_model_is_cached(db, aggregate, function):
    db.execute(f"SELECT ml_save('m', {aggregate}) FROM {POINTS}")
    query = f"SELECT {function}('m', x) FROM {POINTS}"
    for first, second in itertools.permutations(INSTRUCTION_SETS, 2):
        with db.connect() as cold, db.connect() as warm:
            cold.execute(f"SET fitmodel.instruction_set = {second}")
            warm.execute(f"SET fitmodel.instruction_set = {first}; {query}")
            warm.execute(f"SET fitmodel.instruction_set = {second}")
            assert warm.rows(query) == cold.rows(query)


def count_decodings(db, query):
    """Decoding a stored model fetches it with one scan of the TOAST index."""
    scan_count_query = """SELECT pg_stat_get_xact_numscans(indexrelid) FROM pg_index, pg_class
                 WHERE indrelid = reltoastrelid AND pg_class.oid = 'ml_models'::regclass"""
    with db.connection.transaction():
        before = db.one(scan_count_query)
        assert db.one(query) == 0
        return db.one(scan_count_query) - before


@pytest.fixture
def store_models_db(db):
    """Twelve models of over 100 kB, each of which predicts its store's number plus 0.5."""
    db.execute(
        """SELECT ml_save('s' || store, ml_train_knn(store + 0.5, ARRAY[i, -i, i % 7]))
           FROM generate_series(0, 11) store, generate_series(1, 4000) i GROUP BY store"""
    )
    with db.connect() as new_connection:
        yield new_connection


INTERLEAVED_QUERY = """SELECT count(*) FILTER (
                     WHERE ml_predict('s' || i % 12, ARRAY[1, 2, 3]) <> i % 12 + 0.5)
                 FROM generate_series(1, 1200) i"""


def test_interleaved_models_exceeding_cache_size_are_decoded_at_most_twice(store_models_db):
    store_models_db.execute("SET fitmodel.cache_size = '1MB'")
    assert 12 < count_decodings(store_models_db, INTERLEAVED_QUERY) <= 24
    # The cache is back within its size, so some have to be decoded again.
    assert count_decodings(store_models_db, INTERLEAVED_QUERY) > 0


def test_cache_growth_is_bounded_by_memory_budget(store_models_db):
    store_models_db.execute("SET fitmodel.cache_size = 0; SET fitmodel.max_memory = '1MB'")
    assert 100 < count_decodings(store_models_db, INTERLEAVED_QUERY) < 1200


# The bit is far from the header, and is flipped from the 20th row on.
CORRUPTION_TEMPLATE = "set_bit({model}, 300000, get_bit({model}, 300000) # (i >= 20)::integer)"
TRAIN = "SELECT ml_train_knn(j + 0.5, ARRAY[j]) AS model FROM generate_series(1, 4000) j"
ROWS = f"({TRAIN}) m, generate_series(1, 22) i"
CORRUPT = CORRUPTION_TEMPLATE.format(model="model")


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT ml_predict({CORRUPT}, ARRAY[1]) FROM {ROWS}",
        f"SELECT ml_predict((SELECT {CORRUPT}), ARRAY[1]) FROM {ROWS}",
        f"SELECT ml_predict(copy, ARRAY[1]) FROM (SELECT {CORRUPT} AS copy FROM {ROWS} OFFSET 0) c",
        f"SELECT (SELECT ml_predict((SELECT {CORRUPT}), ARRAY[1])) FROM {ROWS}",
        f"SELECT e FROM (SELECT {CORRUPT} AS copy FROM {ROWS} OFFSET 0) c, ml_neighbors(copy, 1) e",
        f"""SELECT ml_evaluate({CORRUPT}, '{{"x1": 1, "y": 1}}'::jsonb) FROM {ROWS}""",
        f"""WITH RECURSIVE r (model, i) AS (SELECT model, 1 FROM ({TRAIN}) m
                UNION ALL SELECT {CORRUPT}, i + 1 FROM r WHERE i <= 20)
            SELECT ml_predict(model, ARRAY[1]) FROM r""",
        f"""DO $$ DECLARE model bytea := ({TRAIN}); copy bytea; score float8; BEGIN
            FOR i IN 1..22 LOOP
                copy := NULL; copy := {CORRUPT}; score := ml_predict(copy, ARRAY[1]);
            END LOOP; END $$""",
    ],
    ids=range(8),
)
def test_corrupt_copy_of_cached_model_is_rejected(db, query):
    db.fails(query, state="XX001")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ml_predict(model, ARRAY[k]) - g FROM ({models}) m, generate_series(1, 20) k",
        "WITH m AS MATERIALIZED ({models}) SELECT ml_predict(model, ARRAY[k]) - g "
        "FROM generate_series(1, 20) k, m",
        "SELECT (SELECT max(ml_predict(model, ARRAY[k])) FROM generate_series(1, 20) k) - g "
        "FROM ({models}) m",
        "SELECT ml_predict((SELECT model FROM ({models}) m WHERE g = k / 10), ARRAY[k]) - k / 10 "
        "FROM generate_series(10, 39) k",
    ],
    ids=["join", "cte", "outer reference", "subquery"],
)
def test_computed_models_of_equal_size_are_distinguished(db, query):
    models = """SELECT g, ml_train_knn(g + 0.5, ARRAY[j]) AS model
                FROM generate_series(1, 3) g, generate_series(1, 2000) j GROUP BY g"""
    assert set(db.column(query.format(models=models))) == {0.5}


def test_parallel_workers_score_with_a_model_from_a_subquery(db):
    db.execute("CREATE TABLE t AS SELECT i FROM generate_series(10, 3000) i")
    with db.settings(PARALLEL):
        # The five nearest neighbours of i are i - 2 to i + 2.
        error = f"abs(ml_predict(({TRAIN}), ARRAY[i]) - i - 0.5)"
        assert db.one(f"SELECT max({error}) FROM t") < 1e-9


def test_typed_label_uses_current_datestyle(db):
    db.execute(
        """SELECT ml_save('m', ml_train_tree(y, ARRAY[0]))
           FROM unnest(ARRAY['01/02/2024', '01/02/2024', '05/05/2024']) y;
           CREATE FUNCTION get_month() RETURNS float8 LANGUAGE plpgsql AS
           $$ BEGIN RETURN date_part('month', ml_classify('m', ARRAY[0], NULL::date)); END $$;
           BEGIN"""
    )
    for style, month in [("MDY", 1), ("DMY", 2)]:
        db.execute(f"SET DateStyle = {style}")
        assert db.one("SELECT get_month()") == month
