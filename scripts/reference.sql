-- Prints docs/reference.md from the extension's own comments and option tables: `make reference`.
\pset format unaligned
\pset tuples_only on
\qecho '# Reference\n'
\qecho 'Every public function and option. `make reference` writes this page from the extension.\n'
\qecho '## Functions\n'
\qecho 'A `model` is a bytea, or as text the name of a stored model. Brackets mark optional arguments.\n'
\qecho '| function | returns | does |\n|---|---|---|'
WITH signature AS (
    SELECT DISTINCT proname, prokind, pg_get_function_result(oid) AS result,
           regexp_replace(regexp_replace(pg_get_function_arguments(oid), '\mmodel (bytea|text)', 'model'),
                          '::\w+', '', 'g') AS arguments,
           obj_description(oid, 'pg_proc') AS comment
    FROM pg_proc WHERE proname LIKE 'ml\_%' AND pg_get_function_arguments(oid) !~ '^model (text|bytea, x text)'
), longest AS (
    -- An aggregate's shorter forms become optional arguments of its longest one.
    SELECT s.*, (SELECT min(length(shorter.arguments)) FROM signature shorter
                 WHERE (shorter.proname, shorter.comment) = (s.proname, s.comment)
                   AND starts_with(s.arguments, shorter.arguments || ',')) AS required
    FROM signature s
    WHERE NOT EXISTS (SELECT FROM signature longer
                      WHERE (longer.proname, longer.comment) = (s.proname, s.comment)
                        AND starts_with(longer.arguments, s.arguments || ','))
)
SELECT replace(replace(format('| `%s(%s)` | %s | %s%s |', proname,
           coalesce(left(arguments, required) || ' [' || substr(arguments, required + 1) || ']', arguments),
           result, CASE prokind WHEN 'a' THEN 'aggregate: ' WHEN 'w' THEN 'window: ' END, comment),
           'double precision', 'float8'), ' DEFAULT ', ' = ')
FROM longest ORDER BY proname, arguments COLLATE "C";

\qecho '\n## Options\n'
\qecho '`ml_options(algorithm)` gives the same as rows. An empty default follows the data, as the text says.\n'
\qecho '| option | learners | default | allowed | meaning |\n|---|---|---|---|---|'
SELECT format('| `%s` | %s | %s | %s | %s |', name,
              CASE WHEN count(*) = (SELECT count(DISTINCT algorithm) FROM ml_options()) THEN 'all'
                   ELSE string_agg(algorithm, ', ' ORDER BY ordinality) END,
              default_value, allowed, replace(help, '|', '\|'))
FROM ml_options() WITH ORDINALITY
GROUP BY name, default_value, allowed, help ORDER BY name COLLATE "C", min(ordinality);
