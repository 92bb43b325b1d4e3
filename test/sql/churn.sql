-- Trains, saves, scores and evaluates a model on a table with mixed column types.
-- The expected estimates, risks and AUCs are those of statsmodels and scikit-learn.
\set ECHO none
\i sql/demo/tables.sql
\set ECHO all

SELECT ml_save('churn', ml_train_logistic(c, 'churned', '{"exclude": ["customer_id", "signed_up",
    "city", "last_login", "last_ticket", "settings"]}'))
FROM customers c;
SELECT term, round(estimate::numeric, 3) AS estimate, round(std_error::numeric, 3) AS std_error
FROM ml_coefficients('churn');
SELECT customer_id, round(ml_predict('churn', c)::numeric, 3) AS risk, ml_classify('churn', c)
FROM next_month c ORDER BY customer_id LIMIT 5;
SELECT plan, round(ml_auc(churned, ml_predict('churn', c))::numeric, 3) AS auc
FROM next_month c GROUP BY plan ORDER BY plan;

-- Saves a second version, then reactivates the first.
SELECT name, version, algorithm, rows, (metrics->>'auc')::float8 > 0.78 AS useful
FROM ml_fit('churn', 'customers', 'churned');
SELECT ml_auc(churned, ml_predict('churn', c)) > 0.78 AS useful FROM next_month c;
SELECT ml_activate('churn', 1);
SELECT name, version, active, algorithm FROM ml_models ORDER BY version;
SELECT ml_drop('churn');

-- One model per group.
SELECT store, round(estimate::numeric, 2) AS units_per_price
FROM (SELECT store, ml_train_linear(s, 'units', '{"features": ["price", "weekday"]}') AS model
      FROM sales s GROUP BY store) demand, ml_coefficients(model)
WHERE term = 'price' ORDER BY store;

DROP TABLE customers, next_month, sales;
