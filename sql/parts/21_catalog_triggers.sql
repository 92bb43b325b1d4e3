-- Locking and version numbering for ml_models

-- Grants on ml_models alone must suffice, so most trigger functions are SECURITY DEFINER. They name
-- nothing in the extension's schema, whose owner could rename it and create another in its place.

CREATE VIEW _fitmodel.versions AS SELECT name, version, active FROM @extschema@.ml_models;
COMMENT ON VIEW _fitmodel.versions IS 'internal: ml_models, bound by OID';

CREATE TABLE _fitmodel.deleted_versions (name text PRIMARY KEY, max_version integer NOT NULL);
SELECT pg_catalog.pg_extension_config_dump('_fitmodel.deleted_versions', '');
COMMENT ON TABLE _fitmodel.deleted_versions IS 'internal: the highest deleted version of each model name';

-- Row locks take no shared memory, so a transaction may lock any number of names. pg_dump does not
-- read this table, so it can have a policy. Roles with BYPASSRLS see only hashes. UNLOGGED keeps it
-- out of publications.
CREATE UNLOGGED TABLE _fitmodel.locks (name_hash bigint PRIMARY KEY, transaction_id xid8 NOT NULL);
ALTER TABLE _fitmodel.locks ENABLE ROW LEVEL SECURITY;
CREATE POLICY model_writers ON _fitmodel.locks
    USING (pg_catalog.has_any_column_privilege('@extschema@.ml_models'::regclass, 'UPDATE'::text));
COMMENT ON TABLE _fitmodel.locks IS 'internal: one row to lock for each model name';

-- The row is written once per transaction: a writer with an older snapshot gets a serialization
-- failure, and repeated locking adds no dead tuples.
CREATE FUNCTION _ml_lock(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
BEGIN
    INSERT INTO _fitmodel.locks AS l VALUES (hashtextextended(name, 0), pg_current_xact_id())
    ON CONFLICT (name_hash) DO UPDATE SET transaction_id = excluded.transaction_id
    WHERE l.transaction_id <> excluded.transaction_id;
END
$$;
COMMENT ON FUNCTION _ml_lock(text) IS 'internal: locks a model''s name until the transaction ends';

-- The planner settings of the next functions keep a plan that was cached for a small table from
-- scanning all of it on every later save.

-- Runs as the caller, so that grants, policies and other triggers apply to the UPDATE. Once it has
-- deactivated a row, none is active: NEW.active stays NULL, which skips check_single_active.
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

-- The insert triggers fire in name order.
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

-- ml_save and ml_drop need these under session_replication_role = replica too. Replicated changes
-- never fire them.
ALTER TABLE @extschema@.ml_models
    ENABLE ALWAYS TRIGGER fitmodel_1_deactivate_previous,
    ENABLE ALWAYS TRIGGER fitmodel_3_assign_version,
    ENABLE ALWAYS TRIGGER fitmodel_record_delete;

