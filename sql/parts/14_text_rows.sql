-- An untyped parameter, which is how psycopg sends a string, cannot be passed as "any". So each
-- function of a model and x is declared once more, with x as text.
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

