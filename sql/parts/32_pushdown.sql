-- Aggregate pushdown to shards

CREATE FUNCTION _ml_transition_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_transition_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION _ml_transition_support(internal)
    IS 'internal: prevents pushdown of an aggregate that a shard cannot compute';

DO $$
DECLARE
    transition pg_catalog.regprocedure;
BEGIN
    FOR transition IN
        SELECT p.oid FROM pg_catalog.pg_proc p
        WHERE p.probin OPERATOR(pg_catalog.=) 'MODULE_PATHNAME'::pg_catalog.text
            AND p.prosrc OPERATOR(pg_catalog.~) '^fmpg_(train_row$|train_array$|metric_add_)'::pg_catalog.text
    LOOP
        EXECUTE pg_catalog.format('ALTER FUNCTION %s SUPPORT _ml_transition_support', transition);
    END LOOP;
END
$$;

CREATE FUNCTION _ml_shard_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_shard_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION _ml_shard_support(internal) IS 'internal: makes the planner push _ml_shard down';
ALTER FUNCTION _ml_shard_step(pg_catalog.bytea, pg_catalog.bytea, VARIADIC pg_catalog."any")
    SUPPORT _ml_shard_support;

-- Any overload in the same schema is preferred to VARIADIC "any", and postgres_fdw calls the
-- aggregate by name. So ml_fit uses this one, in a schema where no other role can add an overload.
-- The one in the extension's schema stays, since GRANT statements in dumps name it.
CREATE AGGREGATE _fitmodel._ml_shard(request pg_catalog.bytea, VARIADIC columns pg_catalog."any") (
    SFUNC = _ml_shard_step, STYPE = pg_catalog.bytea);
COMMENT ON AGGREGATE _fitmodel._ml_shard(pg_catalog.bytea, VARIADIC pg_catalog."any")
    IS 'internal: computes the response of a postgres_fdw shard';

CREATE FUNCTION _ml_check_node() RETURNS pg_catalog.void
    AS 'MODULE_PATHNAME', 'fmpg_check_node' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION _ml_check_node()
    IS 'internal: raises in the part of a query that runs on a Citus shard';
