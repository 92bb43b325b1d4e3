"""A scalar SQL expression for every public function, and the tables and models that they read.

Each expression depends on a row `p` of the table `probes`, so a call site sees its model and its
arguments change from one call to the next.
"""

from support.database import Database

PROBE_COUNT = 4
SOURCE_WIDTH = 60
# The rows of `source` take 6 MB, so they spill under these budgets.
SPILL_BUDGETS = ["8MB", "9MB"]

TABLES = f"""
    SELECT setseed(0.12);
    CREATE TABLE source AS
    SELECT n, a, b, kind, padding, 2 * a - b + random() AS y, a + random() > 1 AS label
    FROM (SELECT n, random() AS a, random() AS b, chr(97 + n % 3) AS kind,
                 ARRAY(SELECT n % j + 0.1::float8
                       FROM generate_series(2, {SOURCE_WIDTH + 1}) j) AS padding
          FROM generate_series(1, 12000) n) s;
    CREATE TABLE sample AS SELECT * FROM source WHERE n <= 300;
    CREATE TABLE tiny_sample AS SELECT a, y FROM source WHERE n <= 40;
    CREATE TABLE probes AS
    SELECT n, a, kind, padding, y, label FROM source WHERE n <= {PROBE_COUNT};
    ALTER TABLE probes ADD b float8 DEFAULT 0.25;
    CREATE TABLE unrelated_table AS SELECT n, 'kept' AS note FROM generate_series(1, 20000) n;
    CREATE TABLE second_unrelated_table AS TABLE unrelated_table"""

FEATURES = """'{"features": ["a", "b", "kind", "padding"]}'::jsonb"""
NARROW_FEATURES = """'{"features": ["a", "b", "kind"]}'::jsonb"""
MODELS = {
    "linear": f"ml_train_linear(s, 'y', {FEATURES})",
    "logistic": f"ml_train_logistic(s, 'label', {FEATURES})",
    "tree": f"ml_train_tree(s, 'y', {NARROW_FEATURES})",
    "boosting": f"""ml_train_boosting(s, 'label', {NARROW_FEATURES} || '{{"n_estimators": 5}}')""",
    "svm": f"""ml_train_svm(s, 'label', {FEATURES} || '{{"kernel": "rbf"}}')""",
    "knn": f"""ml_train_knn(s, 'y', {FEATURES} || '{{"key": "n"}}')""",
    "pca": f"""ml_train_pca(s, {FEATURES} || '{{"n_components": 13}}')""",
}

SAMPLE = "FROM sample s WHERE s.n % 7 <> p.n"
OPTIONS = f"{FEATURES} || jsonb_build_object('seed', p.n)"
SELECTION_ARGUMENTS = f"'source', 'y', 'linear', {OPTIONS}, folds => 2"


def create_objects(db: Database) -> None:
    db.execute(TABLES)
    for name, aggregate in MODELS.items():
        for parity in 0, 1:
            rows = f"sample s WHERE n % 5 <> {parity}"
            db.execute(f"SELECT ml_save('{name}{parity}', {aggregate}) FROM {rows}")
    db.execute("VACUUM FREEZE")
    db.execute("CHECKPOINT")


def pass_name(model: str) -> str:
    return f"('{model}' || p.n % 2)"


def pass_bytea(model: str) -> str:
    return f"ml_model{pass_name(model)}"


def collect_rows(call: str) -> str:
    return f"(SELECT array_agg(r) FROM {call} r)"


def aggregate_sample(call: str) -> str:
    return f"(SELECT {call} {SAMPLE})"


def list_model_calls() -> dict[str, str]:
    calls = {
        "predict": f"ml_predict({pass_name('svm')}, p)",
        "predict_json": f"ml_predict({pass_bytea('boosting')}, to_jsonb(p))",
        "predict_computed": f"ml_predict({pass_bytea('knn')} || '', p)",
        "classify": f"ml_classify({pass_name('boosting')}, p, NULL::boolean)",
        "proba": f"ml_proba({pass_bytea('svm')}, p)",
        "decision": f"ml_decision({pass_name('logistic')}, p, 'false')",
        "decide": f"""ml_decide({pass_name("logistic")}, p, '{{"true": {{"false": 3}}}}')""",
        "interval": f"ml_interval({pass_name('linear')}, p, 0.5 + p.n / 10.0)",
        "transform": f"ml_transform({pass_name('pca')}, p)",
        "inverse_transform": (
            f"ml_inverse_transform({pass_bytea('pca')}, array_fill(p.a, '{{13}}'))"
        ),
        "classes": f"ml_classes({pass_name('svm')})",
        "describe": f"ml_describe({pass_bytea('tree')})",
        "summary": f"ml_summary({pass_name('linear')})",
        "export": f"ml_export({pass_name('boosting')}, 'sql')",
        "import": f"ml_import('json', ml_export({pass_name('tree')}, 'json'))",
        "plot_model": f"ml_plot({pass_name('tree')}, 'tree')",
        "is_test": "ml_is_test(p.kind, 0.5, p.n)",
        "evaluate": aggregate_sample(f"ml_evaluate({pass_name('svm')}, s)"),
        "save_and_drop": f"CASE WHEN ml_save('c', {pass_bytea('tree')}) > 0 THEN ml_drop('c') END",
        "activate": f"ml_activate({pass_name('tree')}, 1)",
    }
    for function in "ml_predict_batch", "ml_classify_batch":
        calls[function] = f"ARRAY(SELECT {function}({pass_name('svm')}, s) OVER () {SAMPLE})"
    for function, model, extra_arguments in [
        ("ml_neighbors", "knn", ", p"),
        ("ml_explain", "boosting", ", p"),
        ("ml_explain_terms", "boosting", ", p"),
        ("ml_features", "boosting", ""),
        ("ml_importance", "tree", ""),
        ("ml_history", "boosting", ""),
        ("ml_coefficients", "logistic", ""),
        ("ml_components", "pca", ""),
        ("ml_pruning_path", "tree", ""),
        ("ml_tree_nodes", "boosting", ""),
    ]:
        calls[function] = collect_rows(f"{function}({pass_name(model)}{extra_arguments})")
    calls["neighbor_keys"] = collect_rows(f"ml_neighbors({pass_name('knn')}, p, NULL::numeric)")
    return calls


def list_aggregate_calls() -> dict[str, str]:
    calls = {
        "train_pca": aggregate_sample(MODELS["pca"]),
        "partial_pca": aggregate_sample("ml_finish(ml_partial_pca(ARRAY[s.a, s.b]))"),
        "partial_bayes": aggregate_sample("ml_finish(ml_partial_bayes(s.label, ARRAY[s.a]))"),
        "merge": f"""(SELECT ml_finish(ml_merge(state ORDER BY kind))
            FROM (SELECT s.kind, ml_partial_linear(s.y, ARRAY[s.a]) AS state
                  {SAMPLE} GROUP BY 1) g)""",
        # The finished models exceed 1/16 of the memory budget, so they spill to disk.
        "grouped": """(SELECT sum(hashtext(model::text)) FROM (
            SELECT ml_train_knn(s.y, ARRAY[s.a, s.b, s.a * s.b, s.a - s.b, s.a + s.b]) AS model
            FROM source s WHERE s.n <= 12000 - p.n GROUP BY s.n % 20) g)""",
        "plot_curve": aggregate_sample("ml_plot(ml_roc_curve(s.label, s.a))"),
        "options": collect_rows("ml_options('tree')"),
    }
    for learner in "linear", "logistic", "svm", "tree", "forest", "boosting", "knn", "bayes":
        size_option = """ || '{"n_estimators": 3}'""" if learner in ("forest", "boosting") else ""
        target = "y" if learner == "linear" else "label"
        calls[f"train_{learner}"] = aggregate_sample(
            f"ml_train_{learner}(s, '{target}', {NARROW_FEATURES}{size_option})"
        )
    for arguments, metrics in {
        "s.label, s.a": "auc pr_auc log_loss brier hinge_loss roc_curve pr_curve calibration lift",
        "s.label, s.a > 0.5": "accuracy precision recall f1 confusion class_report",
        "s.y, s.a": "mse rmse mae mape r2 residuals",
    }.items():
        calls |= {name: aggregate_sample(f"ml_{name}({arguments})") for name in metrics.split()}
    return calls


# These calls buffer the rows of `source`.
SPILLING_CALLS = {
    "report": f"ml_report({pass_name('linear')}, 'source')",
    "plot_boundary": f"ml_plot_boundary({pass_bytea('logistic')}, 'source', 'a', 'b')",
    "fit": f"(SELECT metrics FROM ml_fit('fitted', 'source', 'y', 'linear', {OPTIONS}))",
    "cross_validate": collect_rows(f"ml_cross_validate({SELECTION_ARGUMENTS})"),
    "learning_curve": collect_rows(f"ml_learning_curve({SELECTION_ARGUMENTS}, points => 2)"),
    "select_features": collect_rows(
        f"ml_select_features({SELECTION_ARGUMENTS}, max_features => 1)"
    ),
    "grid_search": collect_rows(
        f"""ml_grid_search('source', 'y', 'linear', '{{"alpha": [0, 1]}}', {OPTIONS}, 2)"""
    ),
    "permutation_importance": collect_rows(
        f"ml_permutation_importance({pass_name('linear')}, 'source', repeats => 1, max_rows => 200)"
    ),
    "partial_dependence": collect_rows(
        f"ml_partial_dependence({pass_name('linear')}, 'source', 'a', 3, max_rows => 200)"
    ),
}

CALLS = {
    **list_model_calls(),
    **list_aggregate_calls(),
    **SPILLING_CALLS,
    "drift": collect_rows("ml_drift('sample', 'tiny_sample')"),
    "compare": collect_rows(
        """ml_compare('tiny_sample', 'y', jsonb_build_object('seed', p.n), 2)"""
    ),
}
