-- Metrics and curves

CREATE TYPE ml_confusion_cell AS (actual text, predicted text, count float8);
CREATE TYPE ml_class_score AS (class text, precision float8, recall float8, f1 float8, support float8);
CREATE TYPE ml_roc_point AS (threshold float8, fpr float8, tpr float8, area float8);
CREATE TYPE ml_pr_point AS (threshold float8, recall float8, precision float8, area float8);
CREATE TYPE ml_calibration_bin AS (low float8, high float8, predicted float8, observed float8, count float8);
CREATE TYPE ml_lift_point AS (share float8, threshold float8, gain float8, lift float8);
CREATE TYPE ml_residual_point AS (predicted float8, actual float8, residual float8);

COMMENT ON TYPE ml_confusion_cell IS 'an element of ml_confusion(): the rows with one actual and one predicted label';
COMMENT ON TYPE ml_class_score IS 'an element of ml_class_report(): one class against the rest, or an average';
COMMENT ON TYPE ml_roc_point IS 'an element of ml_roc_curve(): the false and true positive rates at a threshold, and the area so far';
COMMENT ON TYPE ml_pr_point IS 'an element of ml_pr_curve(): recall and precision at a threshold, and the area so far';
COMMENT ON TYPE ml_calibration_bin IS 'an element of ml_calibration(): the mean probability and the positive rate in (low, high]';
COMMENT ON TYPE ml_lift_point IS 'an element of ml_lift(): the fraction of all positives within the top-scoring fraction of the rows';
COMMENT ON TYPE ml_residual_point IS 'an element of ml_residuals(): one row, with residual = actual - predicted';

-- An aggregate takes no default, so each is declared with and without a weight, from this table.
-- `transition` and `inverse` name its transition functions. `state` is `sums` (fixed size) or
-- `tally` (an fm_metric_state), as spelled in the released names of the combine and send functions.
-- A support function _ml_metric_NAME is the C function fmpg_metric_NAME.
DO $declare$
DECLARE
    metric record;
    support record;
    weight pg_catalog.text;
    arguments pg_catalog.text;
    signature pg_catalog.text;
BEGIN
    FOR metric IN SELECT * FROM (VALUES
        ('auc', 'score', 'tally', 'score', 'float8', 'area under the ROC curve, exact under ties'),
        ('pr_auc', 'score', 'tally', 'score', 'float8', 'average precision: the area under the precision-recall steps'),
        ('log_loss', 'probability', 'sums', 'sums', 'float8', 'mean negative log of the probability given to the actual class'),
        ('brier', 'probability', 'sums', 'sums', 'float8', 'mean squared error of the probability of the positive class'),
        ('hinge_loss', 'margin', 'sums', 'sums', 'float8', 'mean hinge loss of a margin, as from ml_decision()'),
        ('accuracy', 'match', 'sums', 'sums', 'float8', 'fraction of rows whose predicted label equals the actual label'),
        ('precision', 'decision', 'sums', 'sums', 'float8', 'fraction of the predicted positives that are positive'),
        ('recall', 'decision', 'sums', 'sums', 'float8', 'fraction of the positives that are predicted positive'),
        ('f1', 'decision', 'sums', 'sums', 'float8', 'harmonic mean of precision and recall'),
        ('mse', 'value', 'sums', 'sums', 'float8', 'mean squared error'),
        ('rmse', 'value', 'sums', 'sums', 'float8', 'root mean squared error'),
        ('mae', 'value', 'sums', 'sums', 'float8', 'mean absolute error'),
        ('mape', 'value', 'sums', 'sums', 'float8', 'mean absolute percentage error, as a fraction'),
        ('r2', 'value', 'sums', 'sums', 'float8', 'coefficient of determination'),
        ('confusion', 'labels', 'tally', NULL, 'ml_confusion_cell[]', 'confusion matrix'),
        ('class_report', 'labels', 'tally', NULL, 'ml_class_score[]', 'precision, recall and F1 of each class, with their averages'),
        ('roc_curve', 'score', 'tally', NULL, 'ml_roc_point[]', 'ROC curve, of at most 1000 points'),
        ('pr_curve', 'score', 'tally', NULL, 'ml_pr_point[]', 'precision-recall curve, of at most 1000 points'),
        ('calibration', 'forecast', 'tally', NULL, 'ml_calibration_bin[]', 'predicted and observed rates in ten bins of probability'),
        ('lift', 'score', 'tally', NULL, 'ml_lift_point[]', 'cumulative gain and lift at each percent of the rows'),
        ('residuals', 'residual', 'tally', NULL, 'ml_residual_point[]', 'residuals of at most 1000 rows, both extremes included'),
        ('evaluate', 'row', 'tally', 'row', 'jsonb', 'all metrics for a model''s task, on rows that include its target column')
    ) AS metrics (name, transition, state, inverse, result, description)
    LOOP
        FOREACH arguments IN ARRAY CASE WHEN metric.transition OPERATOR(pg_catalog.=) 'row'
            THEN ARRAY['model bytea, x "any"', 'model text, x "any"']
            ELSE ARRAY['actual "any", predicted "any"'] END
        LOOP
            FOREACH weight IN ARRAY ARRAY['', ', weight float8'] LOOP
                signature := pg_catalog.concat(arguments, weight);
                FOR support IN SELECT * FROM (VALUES
                    (pg_catalog.concat('add_', metric.transition), pg_catalog.concat('internal, ', signature), 'internal', '', true),
                    (pg_catalog.concat('remove_', metric.inverse), pg_catalog.concat('internal, ', signature), 'internal', '', metric.inverse IS NOT NULL),
                    (pg_catalog.concat('combine_', metric.state), 'internal, internal', 'internal', '', true),
                    (pg_catalog.concat('send_', metric.state), 'internal', 'bytea', 'STRICT', true),
                    ('receive', 'bytea, internal', 'internal', 'STRICT', true),
                    (metric.name, 'internal', metric.result, 'STRICT', true)
                ) AS supports (name, arguments, result, strictness, needed) WHERE needed
                LOOP
                    EXECUTE pg_catalog.format($$
                        CREATE OR REPLACE FUNCTION _ml_metric_%1$s(%2$s) RETURNS %3$s
                        AS 'MODULE_PATHNAME', 'fmpg_metric_%1$s' LANGUAGE c %4$s %5$s PARALLEL SAFE;
                        COMMENT ON FUNCTION _ml_metric_%1$s(%2$s) IS 'internal: a step of the metric aggregates'$$,
                        support.name, support.arguments, support.result, support.strictness,
                        CASE WHEN support.arguments OPERATOR(pg_catalog.~) 'model text' THEN 'STABLE' ELSE 'IMMUTABLE' END);
                END LOOP;

                EXECUTE pg_catalog.format($$
                    CREATE AGGREGATE ml_%1$s(%2$s) (
                        STYPE = internal, SSPACE = %5$s, SFUNC = _ml_metric_add_%3$s, FINALFUNC = _ml_metric_%1$s,
                        COMBINEFUNC = _ml_metric_combine_%4$s, SERIALFUNC = _ml_metric_send_%4$s,
                        DESERIALFUNC = _ml_metric_receive, PARALLEL = SAFE %6$s);
                    COMMENT ON AGGREGATE ml_%1$s(%2$s) IS %7$L$$,
                    metric.name, signature, metric.transition, metric.state,
                    CASE WHEN metric.state OPERATOR(pg_catalog.=) 'sums' THEN 80 ELSE 2048 END,
                    CASE WHEN metric.inverse IS NOT NULL THEN pg_catalog.format(
                        ', MSTYPE = internal, MSFUNC = _ml_metric_add_%s, MINVFUNC = _ml_metric_remove_%s, MFINALFUNC = _ml_metric_%s',
                        metric.transition, metric.inverse, metric.name) END,
                    metric.description);
            END LOOP;
        END LOOP;
    END LOOP;
END
$declare$;
