\echo Use "CREATE EXTENSION fitmodel" to load this file. \quit

-- The extension is trusted, so this script runs as a superuser, and other roles may own overloads
-- in its schema. Therefore:
--   * A call into that schema passes exactly the declared argument types.
--   * Any other call is qualified, matches a pg_catalog signature exactly, or runs under a
--     search_path without that schema.
--   * COMMENT and DROP give the full signature.
-- The schema's name may contain %, so it is never part of a format string.

-- No other role can create objects here, or rename this schema.
CREATE SCHEMA _fitmodel;
COMMENT ON SCHEMA _fitmodel IS 'internal: locks and version numbers of ml_models';

-- Declares two overloads of a C function: `model bytea`, and `model text` for a stored model's name.
-- `arguments` follow the model. The bytea overload is IMMUTABLE unless it also reads a table.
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

