\echo Use "ALTER EXTENSION fitmodel UPDATE" to load this file. \quit

-- This script runs as a superuser, and follows the name resolution rules in sql/parts/00_start.sql.
-- The reasons for each definition are in sql/parts too. Keep released functions and use CREATE OR
-- REPLACE: users' grants, dependent objects and dumps refer to them.

-- The catalog

DROP INDEX ml_models_active;
CREATE INDEX ml_models_active ON ml_models (name, version DESC) WHERE active;

CREATE OR REPLACE FUNCTION _ml_check_change(name text, privileges text[]) RETURNS void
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

CREATE OR REPLACE FUNCTION ml_save(name text, model bytea, comment text DEFAULT NULL, metrics jsonb DEFAULT NULL)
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

CREATE OR REPLACE FUNCTION ml_activate(name text, version integer) RETURNS void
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

CREATE OR REPLACE FUNCTION ml_drop(name text, version integer DEFAULT -2147483648) RETURNS integer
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

-- Locking and version numbering for ml_models

CREATE SCHEMA _fitmodel;
COMMENT ON SCHEMA _fitmodel IS 'internal: locks and version numbers of ml_models';

CREATE VIEW _fitmodel.versions AS SELECT name, version, active FROM @extschema@.ml_models;
COMMENT ON VIEW _fitmodel.versions IS 'internal: ml_models, bound by OID';

CREATE TABLE _fitmodel.deleted_versions (name text PRIMARY KEY, max_version integer NOT NULL);
SELECT pg_catalog.pg_extension_config_dump('_fitmodel.deleted_versions', '');
COMMENT ON TABLE _fitmodel.deleted_versions IS 'internal: the highest deleted version of each model name';

CREATE UNLOGGED TABLE _fitmodel.locks (name_hash bigint PRIMARY KEY, transaction_id xid8 NOT NULL);
ALTER TABLE _fitmodel.locks ENABLE ROW LEVEL SECURITY;
CREATE POLICY model_writers ON _fitmodel.locks
    USING (pg_catalog.has_any_column_privilege('@extschema@.ml_models'::regclass, 'UPDATE'::text));
COMMENT ON TABLE _fitmodel.locks IS 'internal: one row to lock for each model name';

CREATE OR REPLACE FUNCTION _ml_lock(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
BEGIN
    INSERT INTO _fitmodel.locks AS l VALUES (hashtextextended(name, 0), pg_current_xact_id())
    ON CONFLICT (name_hash) DO UPDATE SET transaction_id = excluded.transaction_id
    WHERE l.transaction_id <> excluded.transaction_id;
END
$$;
COMMENT ON FUNCTION _ml_lock(text) IS 'internal: locks a model''s name until the transaction ends';

CREATE FUNCTION _fitmodel.deactivate_previous() RETURNS trigger LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    PERFORM @extschema@._ml_lock(NEW.name);
    UPDATE @extschema@.ml_models m SET active = false
    WHERE m.name = NEW.name AND m.version = (
        SELECT a.version FROM @extschema@.ml_models a
        WHERE a.name = NEW.name AND a.active ORDER BY a.version DESC LIMIT 1) AND m.active;
    IF NOT FOUND THEN
        NEW.active := true;
    END IF;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION _fitmodel.deactivate_previous() IS 'internal: deactivates the version that ml_save replaces';

CREATE FUNCTION _fitmodel.check_single_active() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    IF NEW.name IS NULL THEN
        RETURN NEW; -- for the NOT NULL constraint to reject
    END IF;
    -- As _ml_lock, which is in the extension's schema.
    INSERT INTO _fitmodel.locks AS l VALUES (hashtextextended(NEW.name, 0), pg_current_xact_id())
    ON CONFLICT (name_hash) DO UPDATE SET transaction_id = excluded.transaction_id
    WHERE l.transaction_id <> excluded.transaction_id;
    -- A row with the same version is left to the primary key, so that ON CONFLICT works.
    PERFORM FROM _fitmodel.versions v
    WHERE v.name = NEW.name AND v.active AND v.version IS DISTINCT FROM NEW.version
      AND (v.name, v.version) IS DISTINCT FROM (OLD.name, OLD.version);
    IF FOUND THEN
        RAISE unique_violation USING CONSTRAINT = 'ml_models_active',
            MESSAGE = format('model "%s" already has an active version', NEW.name),
            HINT = 'Use ml_activate(name, version), or check the row-level security policies of ml_models.';
    END IF;
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION _fitmodel.check_single_active() IS 'internal: rejects a second active version of a name';

CREATE FUNCTION _fitmodel.assign_version() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    -- One statement, so that a concurrently deleted version is visible in one of the two relations.
    last_version integer := greatest(0,
        (SELECT v.version FROM _fitmodel.versions v WHERE v.name = NEW.name ORDER BY v.version DESC LIMIT 1),
        (SELECT d.max_version FROM _fitmodel.deleted_versions d WHERE d.name = NEW.name));
BEGIN
    IF last_version = 2147483647 THEN
        RAISE sequence_generator_limit_exceeded USING
            MESSAGE = format('model "%s" has reached the maximum version, %s', NEW.name, last_version),
            HINT = 'Save the model under another name.';
    END IF;
    NEW.version := last_version + 1;
    NEW.active := coalesce(NEW.active, true);
    RETURN NEW;
END
$$;
COMMENT ON FUNCTION _fitmodel.assign_version() IS 'internal: numbers a new version after all earlier ones';

CREATE FUNCTION _fitmodel.record_deleted_versions() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    deleted refcursor;
    entry record;
BEGIN
    -- Sorted, so that concurrent statements lock the rows of deleted_versions in the same order.
    CASE TG_OP
    WHEN 'DELETE' THEN
        OPEN deleted FOR SELECT name, max(version) AS version FROM deleted_rows GROUP BY name ORDER BY name;
    WHEN 'TRUNCATE' THEN
        OPEN deleted FOR SELECT name, max(version) AS version FROM _fitmodel.versions GROUP BY name ORDER BY name;
    ELSE
        OPEN deleted FOR SELECT OLD.name, OLD.version;
    END CASE;
    LOOP
        FETCH deleted INTO entry;
        EXIT WHEN NOT FOUND;
        INSERT INTO _fitmodel.deleted_versions AS d VALUES (entry.name, entry.version)
        ON CONFLICT (name) DO UPDATE SET max_version = excluded.max_version
        WHERE d.max_version < excluded.max_version;
    END LOOP;
    CLOSE deleted;
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION _fitmodel.record_deleted_versions() IS 'internal: keeps deleted version numbers from reuse';

CREATE TRIGGER fitmodel_1_deactivate_previous BEFORE INSERT ON @extschema@.ml_models FOR EACH ROW
    WHEN (NEW.version IS NULL AND NEW.active IS NULL) EXECUTE FUNCTION _fitmodel.deactivate_previous();
CREATE TRIGGER fitmodel_2_check_single_active BEFORE INSERT OR UPDATE OF name, active ON @extschema@.ml_models
    FOR EACH ROW WHEN (NEW.active) EXECUTE FUNCTION _fitmodel.check_single_active();
CREATE TRIGGER fitmodel_3_assign_version BEFORE INSERT ON @extschema@.ml_models FOR EACH ROW
    WHEN (NEW.version IS NULL) EXECUTE FUNCTION _fitmodel.assign_version();
CREATE TRIGGER fitmodel_record_delete AFTER DELETE ON @extschema@.ml_models REFERENCING OLD TABLE AS deleted_rows
    FOR EACH STATEMENT EXECUTE FUNCTION _fitmodel.record_deleted_versions();
CREATE TRIGGER fitmodel_record_truncate BEFORE TRUNCATE ON @extschema@.ml_models
    FOR EACH STATEMENT EXECUTE FUNCTION _fitmodel.record_deleted_versions();
CREATE TRIGGER fitmodel_record_update AFTER UPDATE OF name, version ON @extschema@.ml_models
    FOR EACH ROW EXECUTE FUNCTION _fitmodel.record_deleted_versions();

ALTER TABLE @extschema@.ml_models
    ENABLE ALWAYS TRIGGER fitmodel_1_deactivate_previous,
    ENABLE ALWAYS TRIGGER fitmodel_3_assign_version,
    ENABLE ALWAYS TRIGGER fitmodel_record_delete;

-- Privileges on the catalog

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    grantees CONSTANT text := concat_ws(', ', 'PUBLIC', (
        SELECT string_agg(DISTINCT a.grantee::regrole::text, ', ')
        FROM pg_default_acl d, aclexplode(d.defaclacl) a
        WHERE pg_get_userbyid(d.defaclrole) = current_user AND a.grantee NOT IN (0, d.defaclrole)));
BEGIN
    EXECUTE format('REVOKE ALL ON SCHEMA _fitmodel FROM %1$s;
                    REVOKE ALL ON ALL TABLES IN SCHEMA _fitmodel FROM %1$s;
                    REVOKE ALL ON ALL FUNCTIONS IN SCHEMA _fitmodel FROM %1$s', grantees);
END
$$;
GRANT USAGE ON SCHEMA _fitmodel TO PUBLIC;
GRANT SELECT (name_hash, transaction_id), INSERT (name_hash, transaction_id), UPDATE (transaction_id)
    ON _fitmodel.locks TO PUBLIC;

-- The extension's creator and the database's owner get the privileges that they still have on
-- ml_models, as direct grants on both tables.
DO $$
DECLARE
    models CONSTANT regclass := '@extschema@.ml_models';
    table_owner CONSTANT regrole := (SELECT relowner FROM pg_class WHERE oid = models);
    creator CONSTANT regrole := (SELECT extowner FROM pg_extension WHERE extname = 'fitmodel');
    -- NULL for a superuser, who grants as the table's owner.
    database_owner CONSTANT regrole := (
        SELECT r.oid FROM pg_database d JOIN pg_roles r ON r.oid = d.datdba
        WHERE d.datname = current_database() AND NOT r.rolsuper);
    entry record;
BEGIN
    EXECUTE format('REVOKE GRANT OPTION FOR ALL ON %s FROM %s', models, table_owner);
    FOR entry IN
        SELECT a.privilege_type, CASE WHEN a.is_grantable THEN 'WITH GRANT OPTION' END AS grant_option,
               concat_ws(', ', a.grantee::regrole,
                         CASE WHEN a.grantee = 'pg_database_owner'::regrole THEN database_owner END) AS grantees
        FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = models AND a.grantor = table_owner AND a.grantee <> table_owner
          AND a.grantee IN (creator, 'pg_database_owner'::regrole)
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s %s', entry.privilege_type, models, entry.grantees, entry.grant_option);
        CONTINUE WHEN entry.privilege_type NOT IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE');
        EXECUTE format('GRANT %s ON _fitmodel.deleted_versions TO %s %s',
                       entry.privilege_type, entry.grantees, entry.grant_option);
    END LOOP;

    -- From now on the database's owner grants and revokes as itself, so it must become the grantor
    -- of its earlier grants. A script cannot SET ROLE, so this edits the ACLs. Entries that then
    -- coincide are merged, and the table owner's come first, since pg_dump replays them in order.
    FOR entry IN
        SELECT column_number, array_agg(item ORDER BY is_delegated, item_index) AS acl
        FROM (
            SELECT o.column_number, g.grantor <> table_owner AS is_delegated, min(u.item_index) AS item_index,
                   format('%s=%s/%s', part[1], string_agg(part[2], ''), g.grantor)::aclitem AS item
            FROM (SELECT 0, relacl FROM pg_class WHERE oid = models
                  UNION ALL SELECT attnum, attacl FROM pg_attribute WHERE attrelid = models) o (column_number, acl),
                 unnest(o.acl) WITH ORDINALITY u (item, item_index),
                 regexp_match(u.item::text, '^((?:"[^"]*")+|[^"=]*)=([^/]*)/') part,
                 LATERAL (SELECT DISTINCT CASE WHEN a.grantor = 'pg_database_owner'::regrole
                                               THEN coalesce(database_owner, table_owner)
                                               ELSE a.grantor::regrole END AS grantor
                          FROM aclexplode(ARRAY[u.item]) a) g
            GROUP BY o.column_number, part[1], g.grantor) items
        GROUP BY column_number
    LOOP
        UPDATE pg_class SET relacl = entry.acl WHERE oid = models AND entry.column_number = 0;
        UPDATE pg_attribute SET attacl = entry.acl WHERE attrelid = models AND attnum = entry.column_number;
    END LOOP;
END
$$;

-- The statements above recorded users' grants, on columns too, as initial privileges.
DELETE FROM pg_init_privs
WHERE classoid = 'pg_class'::regclass AND objoid = '@extschema@.ml_models'::regclass AND objsubid <> 0;
UPDATE pg_init_privs i
SET initprivs = acldefault('r', c.relowner)
    || format('pg_database_owner=a*r*w*d*/%I', pg_get_userbyid(c.relowner))::aclitem
FROM pg_class c
WHERE c.oid IN ('@extschema@.ml_models'::regclass, '_fitmodel.deleted_versions'::regclass)
  AND (i.classoid, i.objoid, i.objsubid) = ('pg_class'::regclass, c.oid, 0);
DELETE FROM pg_shdepend s USING pg_class c, pg_database d
WHERE c.oid IN ('@extschema@.ml_models'::regclass, '_fitmodel.deleted_versions'::regclass)
  AND d.datname = current_database()
  AND (s.dbid, s.classid, s.objid, s.deptype) = (d.oid, 'pg_class'::regclass, c.oid, 'i')
  AND (s.objsubid <> 0 OR s.refobjid <> c.relowner);

SET LOCAL search_path = @extschema@, pg_temp;

-- Scoring and inspection

CREATE PROCEDURE _fitmodel._ml_declare(
    name text, arguments text, attributes text, description text, symbol text DEFAULT NULL)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    signature text;
    model text;
BEGIN
    FOREACH model IN ARRAY ARRAY['bytea', 'text'] LOOP
        signature := format('%s(%s)', name, concat_ws(', ', 'model ' || model, nullif(arguments, '')));
        EXECUTE format('CREATE FUNCTION %s.%s %s %s LANGUAGE c AS %L, %L', '@extschema@', signature, attributes,
                       CASE WHEN model = 'text' OR arguments ~ 'regclass' THEN 'STABLE' ELSE 'IMMUTABLE' END,
                       'MODULE_PATHNAME', coalesce(symbol, name));
        EXECUTE format('COMMENT ON FUNCTION %s.%s IS %L', '@extschema@',
                       regexp_replace(signature, ' DEFAULT [^,)]+', '', 'g'), description);
    END LOOP;
END
$$;

CALL _fitmodel._ml_declare('ml_neighbors', 'x "any", type anyelement',
    'RETURNS TABLE (rank integer, distance float8, target text, key anyelement) '
    'PARALLEL SAFE COST 1000 ROWS 5',
    'the nearest training rows with their keys, as the type of the third argument', 'fmpg_neighbors');
CALL _fitmodel._ml_declare('ml_explain_terms', 'x "any"',
    'RETURNS TABLE (class text, feature text, term text, '
    'contribution float8) PARALLEL SAFE COST 200 ROWS 30',
    'the words, tags, JSON paths and calendar fields behind the contributions of ml_explain()');
CALL _fitmodel._ml_declare('ml_features', '',
    'RETURNS TABLE (column_name text, encoding text, feature_count integer, detail text) '
    'STRICT PARALLEL SAFE ROWS 20',
    'how a model encodes each column, and which columns it left out');
DROP PROCEDURE _fitmodel._ml_declare(text, text, text, text, text);

SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL quote_all_identifiers = off;
DO $$
DECLARE
    original record;
BEGIN
    FOR original IN
        SELECT oid FROM pg_proc
        WHERE probin = 'MODULE_PATHNAME'::text AND proargnames[1:2] = '{model,x}'
    LOOP
        EXECUTE replace(replace(pg_get_functiondef(original.oid), 'x "any"', 'x text'),
                        'CREATE OR REPLACE FUNCTION', 'CREATE FUNCTION');
        EXECUTE format('COMMENT ON FUNCTION %s IS %L',
                       replace(original.oid::regprocedure::text, '"any"', 'text'),
                       obj_description(original.oid, 'pg_proc'));
    END LOOP;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;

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

-- Comments

COMMENT ON TYPE @extschema@.ml_calibration_bin IS 'an element of ml_calibration(): the mean probability and the positive rate in (low, high]';
COMMENT ON TYPE @extschema@.ml_lift_point IS 'an element of ml_lift(): the fraction of all positives within the top-scoring fraction of the rows';
COMMENT ON TYPE @extschema@.ml_residual_point IS 'an element of ml_residuals(): one row, with residual = actual - predicted';

SET LOCAL search_path = pg_catalog, pg_temp;
DO $$
DECLARE
    routine record;
BEGIN
    FOR routine IN
        SELECT p.oid::regprocedure AS signature,
               coalesce(c.description, replace(obj_description(p.oid, 'pg_proc'), 'picture', 'plot'))
                   AS description
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = ('pg_extension'::regclass, e.oid, 'e')
        JOIN pg_proc p ON (d.classid, d.objid) = ('pg_proc'::regclass, p.oid)
        JOIN (VALUES
            ('ml_plot', NULL),
            ('ml_describe', 'metadata of a model: its algorithm, task, features, options and training statistics'),
            ('ml_summary', 'text summary of a model'),
            ('ml_importance', 'importance of each column, normalized to sum to 1'),
            ('ml_explain', 'contribution of each column to the raw score of x, largest first, followed by the baseline'),
            ('ml_inverse_transform', 'maps the principal components z back to the terms, in their original units'),
            ('ml_activate', 'sets the active version of a name, for a promotion or a rollback'),
            ('ml_fit', 'evaluates a learner on a holdout, trains it on all rows and saves the model'),
            ('ml_finish', 'fits a model from the state of an ml_partial or ml_merge aggregate'),
            ('ml_select_features', 'forward or backward stepwise feature selection, by cross-validated score'),
            ('ml_learning_curve', 'training and cross-validated scores of a learner at increasing training set sizes'),
            ('ml_compare', 'cross-validated score of each applicable learner after tuning, best first'),
            ('ml_is_test', 'deterministic train/test split: true for about the fraction share of all keys'),
            ('ml_accuracy', 'fraction of rows whose predicted label equals the actual label'),
            ('ml_precision', 'fraction of the predicted positives that are positive'),
            ('ml_recall', 'fraction of the positives that are predicted positive'),
            ('ml_mape', 'mean absolute percentage error, as a fraction'),
            ('ml_r2', 'coefficient of determination'),
            ('ml_evaluate', 'all metrics for a model''s task, on rows that include its target column'),
            ('ml_report', 'self-contained HTML report on a model and its metrics on source'),
            ('ml_plot_boundary', 'SVG plot of predictions over x_column and y_column, with the rows of source'),
            ('_ml_shard', 'internal: computes the response of a postgres_fdw shard'),
            ('_ml_shard_row', 'internal: computes the response of a Citus shard'),
            ('_ml_train_serialize', 'internal: serializes a parallel worker''s state'),
            ('_ml_train_deserialize', 'internal: deserializes a parallel worker''s state'),
            ('_ml_partial_final', 'internal: serializes a group''s state for ml_merge and ml_finish')
        ) AS c (name, description) ON p.proname = c.name
        WHERE e.extname = 'fitmodel'
    LOOP
        EXECUTE format('COMMENT ON ROUTINE %s IS %L', routine.signature, routine.description);
    END LOOP;
END
$$;
SET LOCAL search_path = @extschema@, pg_temp;
