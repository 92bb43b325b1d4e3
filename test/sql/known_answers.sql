-- Small cases with closed-form results.

-- Odds of 1 at x = 0 and of 3 at x = 1: the slope is ln 3, with a standard error of sqrt(7/15).
SELECT term, round(estimate::numeric, 6) AS estimate, round(std_error::numeric, 6) AS std_error
FROM ml_coefficients((
    SELECT ml_train_logistic(y, ARRAY[x])
    FROM (VALUES (0, true, 10), (0, false, 10), (1, true, 15), (1, false, 5)) v (x, y, row_count),
         generate_series(1, row_count)));

-- y = 2i + 1, with a large offset in the feature: 21 at i = 10.
SELECT round(ml_predict(ml_train_linear(2 * i + 1, ARRAY[1700000000 + i]), ARRAY[1700000010])::numeric, 6)
FROM generate_series(0, 9) i;

-- A tree separates two adjacent float8 values.
WITH pair (x, y) AS (VALUES (1::float8, 'low'), (1 + 2::float8 ^ -52, 'high'))
SELECT y, ml_classify((SELECT ml_train_tree(p, 'y') FROM pair p), pair) FROM pair;

-- Four of the six pairs are concordant, counting a tie as half.
SELECT round(ml_auc(label, score)::numeric, 6)
FROM (VALUES (1, 0.8), (0, 0.8), (1, 0.4), (0, 0.4), (0, 0.1)) v (label, score);

-- Training on zero rows returns NULL.
SELECT ml_train_logistic(true, ARRAY[1]) IS NULL AS no_model WHERE false;

-- An unknown option, a missing column and a corrupt model.
\set VERBOSITY sqlstate
SELECT ml_train_tree(t, 'y', '{"max_dept": 3}') FROM (VALUES (1, true)) t (x, y);
SELECT ml_train_tree(t, 'z') FROM (VALUES (1, true)) t (x, y);
SELECT ml_predict('\x0123'::bytea, ARRAY[1]);
