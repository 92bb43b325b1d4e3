-- Privileges on the catalog

SET LOCAL search_path = pg_catalog, pg_temp;

-- Undoes ALTER DEFAULT PRIVILEGES: with TRIGGER on a table of _fitmodel, or EXECUTE on a trigger
-- function, a role could run its own code inside a SECURITY DEFINER function.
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
-- On columns, since a table-level privilege would allow LOCK TABLE.
GRANT SELECT (name_hash, transaction_id), INSERT (name_hash, transaction_id), UPDATE (transaction_id)
    ON _fitmodel.locks TO PUBLIC;

-- Not TRIGGER: a trigger would run its owner's code as whoever saves a model.
REVOKE ALL ON @extschema@.ml_models FROM PUBLIC;
GRANT SELECT, INSERT, UPDATE, DELETE ON @extschema@.ml_models, _fitmodel.deleted_versions
    TO pg_database_owner WITH GRANT OPTION;

-- The database's owner also gets a direct grant. Otherwise pg_database_owner would be the grantor
-- of its grants, which only a superuser can restore.
DO $$
DECLARE
    role_name text;
BEGIN
    FOR role_name IN
        SELECT r.rolname FROM pg_roles r, pg_extension e, pg_database d
        WHERE e.extname = 'fitmodel' AND d.datname = current_database()
          AND r.oid IN (e.extowner, d.datdba) AND NOT r.rolsuper
    LOOP
        EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s.ml_models, _fitmodel.deleted_versions '
                       'TO %I WITH GRANT OPTION', '@extschema@', role_name);
    END LOOP;
END
$$;

-- A script's GRANT records the whole ACL in pg_init_privs, and pg_dump assumes that CREATE EXTENSION
-- will grant the same again. That holds only for the table's owner and pg_database_owner. No DDL
-- records less, so this edits the catalog, and the dependencies that PostgreSQL 17 added to it.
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

