-- The main job, on the tables of tables.sql: train, store, look inside, score and judge.
\set ECHO queries

\echo '\n-- The table\n'
\x on
SELECT * FROM customers LIMIT 1;
\x off

\echo '-- Train boosted trees on the table as it is, measure them on held-out rows and store them\n'
SELECT name, version, algorithm, rows, round((metrics->>'auc')::numeric, 3) AS held_out_auc
FROM ml_fit('churn', 'customers', 'churned');
SELECT column_name, encoding, feature_count FROM ml_features('churn');

\echo '-- Or train a logistic regression in one aggregate, store it, and read it\n'
SELECT ml_save('churn_logistic', ml_train_logistic(c, 'churned',
    '{"features": ["contract", "tenure_months", "usage_hours", "support_calls", "autopay"]}'))
FROM customers c;
\pset tuples_only on
\pset format unaligned
SELECT ml_summary('churn_logistic');
\pset format aligned
\pset tuples_only off

\echo '\n-- Who is most likely to leave next month?\n'
SELECT customer_id, contract, tenure_months, support_calls,
       round(ml_predict('churn', c)::numeric, 3) AS risk
FROM next_month c ORDER BY risk DESC, customer_id LIMIT 5;

\echo '-- And why?\n'
SELECT feature, term, round(contribution::numeric, 2) AS log_odds
FROM (SELECT * FROM next_month c ORDER BY ml_predict('churn', c) DESC, customer_id LIMIT 1) c,
     ml_explain_terms('churn', c)
LIMIT 8;

\echo '-- How well did each model do on customers that it had not seen?\n'
SELECT round(ml_auc(churned, ml_predict('churn_logistic', c))::numeric, 3) AS logistic_auc,
       round(ml_auc(churned, ml_predict('churn', c))::numeric, 3) AS boosting_auc
FROM next_month c;

\echo '-- One page on the model, for a browser: build/churn.html'
\set ECHO none
SELECT ml_report('churn', 'next_month') \g (format=unaligned tuples_only) build/churn.html
