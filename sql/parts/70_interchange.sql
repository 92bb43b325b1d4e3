-- Import and export

CALL _fitmodel._ml_declare('ml_export', 'format text, options jsonb DEFAULT NULL',
    'RETURNS text PARALLEL SAFE',
    'a model as dot, json or sql');

CREATE FUNCTION ml_import(format text, content text, options jsonb DEFAULT NULL)
RETURNS bytea
AS 'MODULE_PATHNAME', 'ml_import' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION ml_import(text, text, jsonb) IS 'a model from xgboost, lightgbm or json text';

