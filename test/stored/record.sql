-- Prints a small model of each kind as a line of JSON, with some rows and what it said of them.
-- `make stored-models` keeps them for each release, and test_operations_stored.py scores them.
\i sql/demo/tables.sql
\pset tuples_only on
\pset format unaligned
SET client_min_messages = error;

CREATE VIEW sample AS
SELECT region, age, signed_up, autopay, support_calls, monthly_charge, plan, churned
FROM customers ORDER BY customer_id LIMIT 60;

CREATE TABLE trained (name text, model bytea);
SELECT format('INSERT INTO trained SELECT %L, ml_train_%s(s, %s%L::jsonb) FROM sample s',
              concat_ws(' ', algorithm, target, options), algorithm, quote_literal(target) || ', ',
              options::jsonb || '{"features": ["region", "age", "signed_up", "autopay"]}')
FROM (VALUES ('linear', 'monthly_charge', '{}'),
             ('linear', 'monthly_charge', '{"basis": {"age": "spline:4", "signed_up": "poly:2"}}'),
             ('linear', 'support_calls', '{"loss": "poisson"}'),
             ('logistic', 'plan', '{"alpha": 0.01}'),
             ('logistic', 'churned', '{"pca": 2, "positive": false}'),
             ('svm', 'churned', '{}'),
             ('svm', 'plan', '{"kernel": "rbf"}'),
             ('svm', 'monthly_charge', '{"kernel": "poly"}'),
             ('tree', 'plan', '{"max_depth": 3}'),
             ('forest', 'churned', '{"n_estimators": 3, "max_depth": 3}'),
             ('boosting', 'plan', '{"n_estimators": 2, "max_depth": 2}'),
             ('boosting', 'monthly_charge', '{"n_estimators": 2, "max_depth": 2}'),
             ('knn', 'plan', '{"vote": "distance"}'),
             ('bayes', 'plan', '{}'),
             ('bayes', 'churned', '{"covariance": "shared"}'),
             ('bayes', 'churned', '{"covariance": "separate"}'),
             ('pca', NULL, '{"n_components": 2, "whiten": true}')) recipes (algorithm, target, options)
\gexec

WITH probe (x) AS (
    VALUES ('{"region": "north", "age": 31, "signed_up": "2024-03-09", "autopay": true}'::jsonb),
           ('{"region": "west", "age": 64, "signed_up": "2020-11-30", "autopay": false}'),
           ('{"region": "unseen", "age": 45, "signed_up": "2025-05-01", "autopay": false}'),
           ('{"region": null, "age": null, "signed_up": null, "autopay": null}')
)
SELECT jsonb_build_object('name', name, 'model', replace(encode(model, 'base64'), E'\n', ''), 'cases', (
    SELECT jsonb_agg(jsonb_build_array(x, CASE ml_describe(model)->>'task'
                                              WHEN 'regression' THEN ARRAY[ml_predict(model, x)]
                                              WHEN 'classification' THEN ml_proba(model, x)
                                              ELSE ml_transform(model, x) END))
    FROM probe))
FROM trained;
