-- The plots of the README and docs/plots.md, from the tables of tables.sql.
SET client_min_messages = warning;
\pset format unaligned
\pset tuples_only on

SELECT version FROM ml_fit('boosted', 'customers', 'churned', holdout => 0) \gset
SELECT ml_plot(ml_roc_curve(churned, ml_predict('boosted', c)))
FROM next_month c \g docs/plots/roc.svg

SELECT ml_plot(ml_train_tree(c, 'churned', '{"exclude": ["customer_id", "signed_up", "city", "last_login", "last_ticket", "settings"],
                                             "max_depth": 3}'), 'tree')
FROM customers c \g docs/plots/tree.svg

CREATE TEMPORARY VIEW monthly AS
SELECT usage_hours, support_calls, churned FROM customers
WHERE contract = 'monthly' AND usage_hours < 60 AND support_calls < 8;
SELECT ml_plot_boundary(ml_train_logistic(m, 'churned', '{"basis": {"usage_hours": "spline:3",
                                                                    "support_calls": "spline:3"}}'),
                        'monthly', 'usage_hours', 'support_calls')
FROM monthly m \g docs/plots/boundary.svg
