-- The aggregates that ml_fit runs on each shard

CREATE FUNCTION _ml_shard_step(state bytea, request bytea, VARIADIC columns "any") RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_shard_step' LANGUAGE c IMMUTABLE;
CREATE FUNCTION _ml_shard_row_step(state bytea, request bytea, columns record) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_shard_row_step' LANGUAGE c IMMUTABLE;
COMMENT ON FUNCTION _ml_shard_step(bytea, bytea, VARIADIC "any") IS 'internal: adds a row to _ml_shard';
COMMENT ON FUNCTION _ml_shard_row_step(bytea, bytea, record) IS 'internal: adds a row to _ml_shard_row';

CREATE AGGREGATE _ml_shard(request bytea, VARIADIC columns "any") (
    SFUNC = _ml_shard_step, STYPE = bytea);
CREATE AGGREGATE _ml_shard_row(request bytea, columns record) (
    SFUNC = _ml_shard_row_step, STYPE = bytea, COMBINEFUNC = pg_catalog.byteacat);
COMMENT ON AGGREGATE _ml_shard(bytea, VARIADIC "any") IS 'internal: computes the response of a postgres_fdw shard';
COMMENT ON AGGREGATE _ml_shard_row(bytea, record) IS 'internal: computes the response of a Citus shard';

