-- Model inspection

CALL _fitmodel._ml_declare('ml_classes', '', 'RETURNS text[] STRICT PARALLEL SAFE',
    'the labels, in the order of ml_proba()');
CALL _fitmodel._ml_declare('ml_describe', '', 'RETURNS jsonb STRICT PARALLEL SAFE',
    'metadata of a model: its algorithm, task, features, options and training statistics');
CALL _fitmodel._ml_declare('ml_summary', '', 'RETURNS text STRICT PARALLEL SAFE',
    'text summary of a model');
CALL _fitmodel._ml_declare('ml_features', '',
    'RETURNS TABLE (column_name text, encoding text, feature_count integer, detail text) '
    'STRICT PARALLEL SAFE ROWS 20',
    'how a model encodes each column, and which columns it left out');
CALL _fitmodel._ml_declare('ml_importance', '',
    'RETURNS TABLE (feature text, importance float8) STRICT PARALLEL SAFE ROWS 20',
    'importance of each column, normalized to sum to 1');
CALL _fitmodel._ml_declare('ml_history', '',
    'RETURNS TABLE (iteration integer, loss float8) STRICT PARALLEL SAFE ROWS 100',
    'the training loss after each iteration');
CALL _fitmodel._ml_declare('ml_coefficients', '',
    'RETURNS TABLE (class text, term text, estimate float8, std_error float8, statistic float8, '
    'p_value float8, ci_low float8, ci_high float8) STRICT PARALLEL SAFE ROWS 20',
    'the coefficients of a linear model, with their tests and 95% intervals');
CALL _fitmodel._ml_declare('ml_components', '',
    'RETURNS TABLE (component integer, term text, loading float8, variance float8, '
    'variance_ratio float8) STRICT PARALLEL SAFE ROWS 100',
    'each term''s loading in each principal component', 'fmpg_components');
CALL _fitmodel._ml_declare('ml_pruning_path', '',
    'RETURNS TABLE (alpha float8, leaves integer, error float8) STRICT PARALLEL SAFE',
    'a tree''s cost-complexity pruning path');

DO $$
DECLARE
    nodes CONSTANT text := 'RETURNS TABLE (tree integer, node integer, parent integer, depth integer, '
        'condition text, is_leaf boolean, class text, value float8, shares float8[], rows bigint, '
        'weight float8, impurity float8, feature text, threshold float8, left_levels text[], '
        'null_goes_left boolean, gain float8, left_child integer, right_child integer) STRICT PARALLEL SAFE';
BEGIN
    CALL _fitmodel._ml_declare('ml_tree_nodes', '', nodes, 'the nodes of all of a model''s trees');
    CALL _fitmodel._ml_declare('ml_tree_nodes', 'tree integer', nodes, 'the nodes of one of a model''s trees');
END
$$;

