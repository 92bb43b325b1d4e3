-- Training

CREATE FUNCTION _ml_train_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_train_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_partial_final(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_partial_final' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_combine_support(internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_combine_support' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_train_combine(internal, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_train_combine' LANGUAGE c IMMUTABLE PARALLEL SAFE
    SUPPORT _ml_combine_support;
CREATE FUNCTION _ml_train_serialize(internal) RETURNS bytea
    AS 'MODULE_PATHNAME', 'fmpg_train_serialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_train_deserialize(bytea, internal) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_train_deserialize' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
CREATE FUNCTION _ml_merge_step(internal, bytea) RETURNS internal
    AS 'MODULE_PATHNAME', 'fmpg_merge_step' LANGUAGE c IMMUTABLE PARALLEL SAFE;
COMMENT ON FUNCTION _ml_train_final(internal) IS 'internal: trains on a group''s state';
COMMENT ON FUNCTION _ml_partial_final(internal) IS 'internal: serializes a group''s state for ml_merge and ml_finish';
COMMENT ON FUNCTION _ml_combine_support(internal) IS 'internal: keeps states of rows out of parallel plans';
COMMENT ON FUNCTION _ml_train_combine(internal, internal) IS 'internal: merges the states of parallel workers';
COMMENT ON FUNCTION _ml_train_serialize(internal) IS 'internal: serializes a parallel worker''s state';
COMMENT ON FUNCTION _ml_train_deserialize(bytea, internal) IS 'internal: deserializes a parallel worker''s state';
COMMENT ON FUNCTION _ml_merge_step(internal, bytea) IS 'internal: adds a state to ml_merge';

-- The capability flags of each learner. Only this script needs them, so it drops the function again.
CREATE FUNCTION _ml_learners()
    RETURNS TABLE (name text, description text, has_target boolean, is_mergeable boolean,
                   supports_window boolean)
    AS 'MODULE_PATHNAME', 'fmpg_list_learners' LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 10;

-- An aggregate takes no defaults, so each learner is declared once per shape and arity. SSPACE is
-- the planner's estimate of a group's state; fitmodel.max_memory counts its rows.
DO $$
DECLARE
    learner record;
    shape record;
    merging CONSTANT text := 'COMBINEFUNC = _ml_train_combine, '
        'SERIALFUNC = _ml_train_serialize, '
        'DESERIALFUNC = _ml_train_deserialize, SSPACE = 256';
BEGIN
    FOR learner IN SELECT * FROM @extschema@._ml_learners() LOOP
        FOR shape IN
            SELECT * FROM (VALUES
                (true, 'row', '"row" record, target text'),
                (true, 'row', '"row" record, target text, options jsonb'),
                (true, 'array', 'y "any", x anyarray'),
                (true, 'array', 'y "any", x anyarray, options jsonb'),
                (true, 'array', 'y "any", x anyarray, options jsonb, weight float8'),
                (false, 'row', '"row" record'),
                (false, 'row', '"row" record, options jsonb'),
                (false, 'array', 'x anyarray'),
                (false, 'array', 'x anyarray, options jsonb'),
                (false, 'array', 'x anyarray, options jsonb, weight float8')
            ) AS s (has_target, reader, arguments)
            WHERE s.has_target = learner.has_target
        LOOP
            EXECUTE pg_catalog.format($sql$
                CREATE FUNCTION _ml_step_%1$s(internal, %2$s) RETURNS internal
                    AS 'MODULE_PATHNAME', 'fmpg_train_%3$s' LANGUAGE c IMMUTABLE PARALLEL SAFE;
                COMMENT ON FUNCTION _ml_step_%1$s(internal, %2$s)
                    IS 'internal: adds a row to ml_train_%1$s';
                CREATE AGGREGATE ml_train_%1$s(%2$s) (
                    SFUNC = _ml_step_%1$s, STYPE = internal, PARALLEL = SAFE, %4$s,
                    FINALFUNC = _ml_train_final, FINALFUNC_MODIFY = %5$s);
                COMMENT ON AGGREGATE ml_train_%1$s(%2$s) IS 'fits %6$s'
                $sql$, learner.name, shape.arguments, shape.reader,
                CASE WHEN learner.is_mergeable THEN merging ELSE 'SSPACE = 2048' END,
                CASE WHEN learner.supports_window THEN 'READ_ONLY' ELSE 'READ_WRITE' END,
                learner.description);
            CONTINUE WHEN NOT learner.is_mergeable;
            EXECUTE pg_catalog.format($sql$
                CREATE AGGREGATE ml_partial_%1$s(%2$s) (
                    SFUNC = _ml_step_%1$s, STYPE = internal, PARALLEL = SAFE, %3$s,
                    FINALFUNC = _ml_partial_final);
                COMMENT ON AGGREGATE ml_partial_%1$s(%2$s)
                    IS 'summarises rows for %4$s, as a state for ml_merge and ml_finish'
                $sql$, learner.name, shape.arguments, merging, learner.description);
        END LOOP;
    END LOOP;
END
$$;

DROP FUNCTION _ml_learners();

CREATE AGGREGATE ml_merge(state bytea) (
    SFUNC = _ml_merge_step, STYPE = internal, FINALFUNC = _ml_partial_final, PARALLEL = SAFE,
    COMBINEFUNC = _ml_train_combine, SERIALFUNC = _ml_train_serialize,
    DESERIALFUNC = _ml_train_deserialize, SSPACE = 256);
COMMENT ON AGGREGATE ml_merge(bytea) IS 'merges the states of ml_partial aggregates into one';

CREATE FUNCTION ml_finish(state bytea) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
COMMENT ON FUNCTION ml_finish(bytea) IS 'fits a model from the state of an ml_partial or ml_merge aggregate';

CREATE FUNCTION ml_options(algorithm text DEFAULT NULL)
    RETURNS TABLE (algorithm text, name text, type text, default_value text, allowed text, help text)
    AS 'MODULE_PATHNAME' LANGUAGE c IMMUTABLE PARALLEL SAFE ROWS 30;
COMMENT ON FUNCTION ml_options(text) IS 'the options of one learner, or of all';

