-- Model selection. These read their source with the caller's rights, and write nothing.

CREATE FUNCTION ml_cross_validate(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL)
RETURNS TABLE (fold integer, train_rows bigint, test_rows bigint, metrics jsonb)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 5;
COMMENT ON FUNCTION ml_cross_validate(regclass, text, text, jsonb, integer, text, text, text) IS
    'the metrics of a learner on each fold, trained on the other folds';

CREATE FUNCTION ml_grid_search(
    source regclass, target text, algorithm text, grid jsonb,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, max_candidates integer DEFAULT 100)
RETURNS TABLE (rank integer, options jsonb, score float8, score_sd float8, train_score float8,
               error text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_grid_search(regclass, text, text, jsonb, jsonb, integer, text, text, text, integer) IS
    'the cross-validated score of each combination of options in a grid, best first';

CREATE FUNCTION ml_select_features(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, method text DEFAULT 'forward',
    max_features integer DEFAULT NULL)
RETURNS TABLE (step integer, feature text, score float8, selected boolean)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_select_features(regclass, text, text, jsonb, integer, text, text, text, text, integer) IS
    'forward or backward stepwise feature selection, by cross-validated score';

CREATE FUNCTION ml_learning_curve(
    source regclass, target text, algorithm text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL, points integer DEFAULT 10)
RETURNS TABLE (train_rows bigint, train_score float8, test_score float8)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 10;
COMMENT ON FUNCTION ml_learning_curve(regclass, text, text, jsonb, integer, text, text, text, integer) IS
    'training and cross-validated scores of a learner at increasing training set sizes';

CREATE FUNCTION ml_compare(
    source regclass, target text,
    options jsonb DEFAULT '{}', folds integer DEFAULT 5, metric text DEFAULT NULL,
    group_by text DEFAULT NULL, order_by text DEFAULT NULL)
RETURNS TABLE (rank integer, algorithm text, options jsonb, score float8, score_sd float8,
               train_score float8, error text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 7;
COMMENT ON FUNCTION ml_compare(regclass, text, jsonb, integer, text, text, text) IS
    'cross-validated score of each applicable learner after tuning, best first';

CALL _fitmodel._ml_declare('ml_permutation_importance',
    'source regclass, metric text DEFAULT NULL, repeats integer DEFAULT 5, '
    'max_rows integer DEFAULT 100000, seed integer DEFAULT 0',
    'RETURNS TABLE (feature text, importance float8, importance_sd float8) ROWS 20',
    'how much a model''s score worsens when each column is shuffled, largest first');
CALL _fitmodel._ml_declare('ml_partial_dependence',
    'source regclass, feature text, points integer DEFAULT 20, '
    'max_rows integer DEFAULT 100000, seed integer DEFAULT 0',
    'RETURNS TABLE (value text, number float8, class text, prediction float8) ROWS 20',
    'a model''s mean prediction as one feature is set to each of its values');

CREATE FUNCTION ml_drift(reference regclass, recent regclass)
RETURNS TABLE (feature text, psi float8, note text)
AS 'MODULE_PATHNAME' LANGUAGE C STABLE PARALLEL UNSAFE ROWS 20;
COMMENT ON FUNCTION ml_drift(regclass, regclass) IS
    'the population stability index of each column that two tables share, largest first';

CREATE FUNCTION ml_is_test(key "any", share float8, seed bigint DEFAULT 0) RETURNS boolean
AS 'MODULE_PATHNAME' LANGUAGE C IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ml_is_test("any", float8, bigint) IS
    'deterministic train/test split: true for about the fraction share of all keys';

