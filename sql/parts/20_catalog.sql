-- The catalog

CREATE TABLE ml_models (
    name text NOT NULL,
    version integer NOT NULL CHECK (version > 0),
    active boolean NOT NULL DEFAULT false,
    model bytea NOT NULL,
    algorithm text,
    metrics jsonb,
    comment text,
    created_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
    created_by text NOT NULL DEFAULT CURRENT_USER,
    PRIMARY KEY (name, version)
);
-- A trigger enforces one active version per name. A unique index on name would visit, on every save,
-- the dead entries of all earlier saves in the transaction. DESC puts the live entry before them.
CREATE INDEX ml_models_active ON ml_models (name, version DESC) WHERE active;
-- Models hardly compress, and a TOAST pointer is the quickest way to know one again.
ALTER TABLE ml_models ALTER model SET STORAGE EXTERNAL;
SELECT pg_catalog.pg_extension_config_dump('ml_models', '');
COMMENT ON TABLE ml_models IS 'stored models; the active version of a name is the one that scores';

CREATE FUNCTION ml_model(name text, version integer DEFAULT NULL) RETURNS bytea
    AS 'MODULE_PATHNAME' LANGUAGE c STABLE PARALLEL SAFE;
COMMENT ON FUNCTION ml_model(text, integer) IS 'a stored model: the active version, or the given one';

-- This only refuses early and with a hint: the statements that follow check the rights themselves.
CREATE FUNCTION _ml_check_change(name text, privileges text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    PERFORM @extschema@._ml_check_node();
    IF name IS NULL OR name = '' OR octet_length(name) > 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a model needs a name of 1 to 1000 bytes',
            HINT = 'Pass one as the first argument.';
    ELSIF current_setting('transaction_read_only')::boolean THEN
        RAISE read_only_sql_transaction USING
            MESSAGE = format('cannot change model "%s" in a read-only transaction', name),
            HINT = 'Run this on the primary. The ml_train aggregates fit a model without storing it.';
    END IF;
    FOREACH privilege IN ARRAY privileges LOOP
        IF NOT has_any_column_privilege('@extschema@.ml_models', privilege) THEN
            RAISE insufficient_privilege USING MESSAGE = 'permission denied for table ml_models',
                HINT = format('The database''s owner can run: GRANT %s ON ml_models TO %I',
                              array_to_string(privileges, ', '), current_user);
        END IF;
    END LOOP;
END
$$;
COMMENT ON FUNCTION _ml_check_change(text, text[]) IS
    'internal: raises if the caller could not change a model of this name';

CREATE FUNCTION ml_save(name text, model bytea, comment text DEFAULT NULL, metrics jsonb DEFAULT NULL)
RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    algorithm text := @extschema@.ml_describe(model) ->> 'algorithm';
    saved integer;
BEGIN
    IF model IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the model to save is NULL',
            HINT = 'An ml_train aggregate gives NULL when it has no usable rows.';
    END IF;
    PERFORM @extschema@._ml_check_change(name, '{SELECT,INSERT,UPDATE}'::text[]);
    -- The triggers lock the name, deactivate its active version, and fill in version and active.
    INSERT INTO @extschema@.ml_models AS new (name, version, active, model, algorithm, metrics, comment)
    VALUES (name, NULL, NULL, model, algorithm, metrics, comment) RETURNING new.version INTO saved;
    RETURN saved;
END
$$;
COMMENT ON FUNCTION ml_save(text, bytea, text, jsonb) IS
    'stores the next version of a name, makes it active and returns its number';

CREATE FUNCTION ml_activate(name text, version integer) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    PERFORM @extschema@._ml_check_change(name, '{SELECT,UPDATE}'::text[]);
    IF version IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'the version to activate is NULL',
            HINT = 'SELECT name, version FROM ml_models lists them.';
    END IF;
    PERFORM @extschema@._ml_lock(name);
    UPDATE @extschema@.ml_models m SET active = false WHERE m.name = name AND m.active;
    UPDATE @extschema@.ml_models m SET active = true WHERE m.name = name AND m.version = version;
    IF NOT FOUND THEN
        PERFORM @extschema@.ml_model(name, version) IS NULL; -- raises if there is none
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to change model "%s"', name),
            HINT = 'Check the row-level security policies of ml_models.';
    END IF;
END
$$;
COMMENT ON FUNCTION ml_activate(text, integer) IS
    'sets the active version of a name, for a promotion or a rollback';

-- An omitted version is a sentinel, since NULL is what a subquery gives when no version qualifies.
-- Separate overloads would need DROP FUNCTION in the upgrade, which dependent objects prevent.
CREATE FUNCTION ml_drop(name text, version integer DEFAULT -2147483648) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    drops_all CONSTANT boolean := version = -2147483648;
    dropped integer;
    was_active boolean;
BEGIN
    PERFORM @extschema@._ml_check_change(name, '{SELECT,UPDATE}'::text[]);
    IF version IS NULL THEN
        RETURN 0;
    END IF;
    PERFORM @extschema@._ml_lock(name);
    WITH deleted AS (
        DELETE FROM @extschema@.ml_models m
        WHERE m.name = name AND (drops_all OR m.version = version) RETURNING m.active)
    SELECT count(*), bool_or(deleted.active) INTO dropped, was_active FROM deleted;
    IF dropped = 0 THEN
        -- Raises if there is none.
        PERFORM @extschema@.ml_model(name, CASE WHEN NOT drops_all THEN version END) IS NULL;
        RAISE insufficient_privilege USING MESSAGE = format('permission denied to drop model "%s"', name),
            HINT = 'Check the row-level security policies of ml_models.';
    ELSIF was_active AND EXISTS (SELECT FROM @extschema@.ml_models m WHERE m.name = name) THEN
        RAISE object_in_use USING
            MESSAGE = format('version %s of model "%s" is active', version, name),
            HINT = 'Activate another version first, or drop them all with ml_drop(name).';
    END IF;
    RETURN dropped;
END
$$;
COMMENT ON FUNCTION ml_drop(text, integer) IS
    'deletes one version of a name, or all if version is omitted, and returns how many';

CREATE FUNCTION ml_fit(name text, source regclass, target text, algorithm text DEFAULT 'boosting',
                       options jsonb DEFAULT '{}', holdout float8 DEFAULT 0.2,
                       group_by text DEFAULT NULL, order_by text DEFAULT NULL)
    RETURNS TABLE (name text, version integer, algorithm text, rows bigint, metrics jsonb)
    AS 'MODULE_PATHNAME' LANGUAGE c VOLATILE ROWS 1;
COMMENT ON FUNCTION ml_fit(text, regclass, text, text, jsonb, float8, text, text) IS
    'evaluates a learner on a holdout, trains it on all rows and saves the model';

