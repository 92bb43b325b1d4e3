-- Scoring

CREATE FUNCTION _ml_score_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_score_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION _ml_score_support(internal) IS 'internal: lets the planner pass a row as its columns';

CALL _fitmodel._ml_declare('ml_predict', 'x "any"',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the predicted value, or the probability of the positive class');
CALL _fitmodel._ml_declare('ml_classify', 'x "any"',
    'RETURNS text STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the most probable label');
CALL _fitmodel._ml_declare('ml_classify', 'x "any", type anyelement',
    'RETURNS anyelement PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the most probable label, as the type of the third argument');
CALL _fitmodel._ml_declare('ml_proba', 'x "any"',
    'RETURNS float8[] STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the probability of each of ml_classes()');
CALL _fitmodel._ml_declare('ml_proba', 'x "any", label text',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the probability of one label');
CALL _fitmodel._ml_declare('ml_decision', 'x "any"',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the raw score: log-odds, margin or log rate');
CALL _fitmodel._ml_declare('ml_decision', 'x "any", label text',
    'RETURNS float8 STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the raw score of one label');
CALL _fitmodel._ml_declare('ml_decide', 'x "any", costs jsonb',
    'RETURNS text STRICT PARALLEL SAFE COST 10 SUPPORT @extschema@._ml_score_support',
    'the label of least expected cost');
CALL _fitmodel._ml_declare('_ml_score',
    'function text, result anyelement, extra "any", names text[], VARIADIC columns "any"',
    'RETURNS anyelement PARALLEL SAFE COST 10',
    'internal: a scoring function on a row''s columns', 'fmpg_score_columns');

CALL _fitmodel._ml_declare('ml_predict_batch', 'x "any"', 'RETURNS float8 WINDOW PARALLEL SAFE',
    'ml_predict, computed a block of rows at a time on threads');
CALL _fitmodel._ml_declare('ml_classify_batch', 'x "any"', 'RETURNS text WINDOW PARALLEL SAFE',
    'ml_classify, computed a block of rows at a time on threads');

CALL _fitmodel._ml_declare('ml_interval', 'x "any", OUT low float8, OUT high float8', 'STRICT PARALLEL SAFE',
    'the 95% prediction interval of a least-squares model');
CALL _fitmodel._ml_declare('ml_interval', 'x "any", level float8, OUT low float8, OUT high float8',
    'STRICT PARALLEL SAFE',
    'the prediction interval of a least-squares model, at a level between 0 and 1');
CALL _fitmodel._ml_declare('ml_transform', 'x "any"', 'RETURNS float8[] STRICT PARALLEL SAFE COST 20',
    'the principal components of a row', 'fmpg_transform');
CALL _fitmodel._ml_declare('ml_inverse_transform', 'z float8[]',
    'RETURNS float8[] STRICT PARALLEL SAFE COST 20',
    'maps the principal components z back to the terms, in their original units', 'fmpg_inverse_transform');
CALL _fitmodel._ml_declare('ml_neighbors', 'x "any"',
    'RETURNS TABLE (rank integer, distance float8, target text) STRICT PARALLEL SAFE COST 1000 ROWS 5',
    'the training rows of a knn model that are nearest to x', 'fmpg_neighbors');
CALL _fitmodel._ml_declare('ml_neighbors', 'x "any", type anyelement',
    'RETURNS TABLE (rank integer, distance float8, target text, key anyelement) '
    'PARALLEL SAFE COST 1000 ROWS 5',
    'the nearest training rows with their keys, as the type of the third argument', 'fmpg_neighbors');
CALL _fitmodel._ml_declare('ml_explain', 'x "any"',
    'RETURNS TABLE (class text, feature text, value text, '
    'contribution float8) PARALLEL SAFE COST 200 ROWS 10',
    'contribution of each column to the raw score of x, largest first, followed by the baseline');
CALL _fitmodel._ml_declare('ml_explain_terms', 'x "any"',
    'RETURNS TABLE (class text, feature text, term text, '
    'contribution float8) PARALLEL SAFE COST 200 ROWS 30',
    'the words, tags, JSON paths and calendar fields behind the contributions of ml_explain()');

