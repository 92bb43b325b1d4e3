-- Plots and the report

DO $$
DECLARE
    curve record;
BEGIN
    FOR curve IN SELECT * FROM (VALUES
        ('ml_roc_point', 'roc', 'an ROC curve'),
        ('ml_pr_point', 'pr', 'a precision-recall curve'),
        ('ml_calibration_bin', 'calibration', 'calibration'),
        ('ml_lift_point', 'lift', 'lift'),
        ('ml_residual_point', 'residuals', 'residuals'),
        ('ml_confusion_cell', 'confusion', 'a confusion matrix'),
        ('ml_class_score', 'class_report', 'a class report')
    ) AS curves (element, symbol, subject)
    LOOP
        EXECUTE pg_catalog.format($sql$
            CREATE FUNCTION ml_plot(curve %1$s[]) RETURNS text
                AS 'MODULE_PATHNAME', 'fmpg_plot_%2$s' LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE;
            COMMENT ON FUNCTION ml_plot(%1$s[]) IS 'SVG plot of %3$s'
            $sql$, curve.element, curve.symbol, curve.subject);
    END LOOP;
END
$$;

CALL _fitmodel._ml_declare('ml_plot', 'kind text, tree integer DEFAULT 1', 'RETURNS text STRICT PARALLEL SAFE',
    'SVG plot of a model: tree, importance, coefficients, history or variance', 'fmpg_plot_model');
CALL _fitmodel._ml_declare('ml_plot_boundary', 'source regclass, x_column text, y_column text',
    'RETURNS text STRICT PARALLEL RESTRICTED',
    'SVG plot of predictions over x_column and y_column, with the rows of source', 'fmpg_plot_boundary');
CALL _fitmodel._ml_declare('ml_report', 'source regclass', 'RETURNS text STRICT PARALLEL RESTRICTED',
    'self-contained HTML report on a model and its metrics on source', 'fmpg_report');

