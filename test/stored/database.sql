-- A user's database, for the upgrade tests. Run it as the database's owner, after CREATE EXTENSION.
-- It needs the roles scorer and trainer. 0.1.0-dump.sql is pg_dump's output for it under 0.1.0,
-- with some grants on functions added.
CREATE TABLE points AS SELECT x, 3 * x + 2.5 AS y FROM generate_series(1, 20) x;
SELECT ml_save('line', ml_train_linear(y, ARRAY[x])) FROM points;
SELECT ml_save('line', ml_train_linear(y + 10, ARRAY[x])) FROM points;
SELECT ml_save('line', ml_train_linear(y + 20, ARRAY[x])) FROM points;
SELECT ml_activate('line', 2);
SELECT ml_fit('tree', 'points', 'y', 'tree', holdout => 0);
SELECT ml_save('obsolete', ml_model('line'));
CREATE TABLE states AS SELECT ml_partial_linear(y, ARRAY[x]) AS state FROM points GROUP BY x % 2;

CREATE VIEW scores AS SELECT x, ml_predict('line', ARRAY[x]) AS score FROM points;
CREATE VIEW versions AS SELECT name, version, active FROM ml_models;
CREATE VIEW merged AS SELECT ml_finish(ml_merge(state)) AS model FROM states;
CREATE MATERIALIZED VIEW errors AS SELECT ml_rmse(y, ml_predict('line', ARRAY[x])) AS rmse FROM points;
CREATE VIEW drop_obsolete AS SELECT ml_drop('obsolete');
CREATE FUNCTION promote_copy(source integer) RETURNS void
BEGIN ATOMIC
    SELECT ml_activate('line', ml_save('line', ml_model('line', source)));
END;

GRANT SELECT ON points, scores TO scorer, trainer;
GRANT SELECT ON ml_models TO scorer;
GRANT SELECT, INSERT, UPDATE (active) ON ml_models TO trainer;
