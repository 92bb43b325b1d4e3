"""Every public function, by interface, kind of model and shape of table, to show the outliers.

Each section prints a grid of microseconds, with a column for each shape. Its first case calls no
fitmodel function and is the baseline. A case runs with every kind of model through its first
interface, and with its first kind through the others.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness import Bench, benchmark, measure_best_time

KINDS: dict[str, tuple[str, dict[str, Any]]] = {
    "logistic": ("logistic", {"alpha": 0.01}),
    "linear": ("linear", {}),
    "svm": ("svm", {"loss": "squared_hinge"}),
    "bayes": ("bayes", {}),
    "tree": ("tree", {}),
    "forest": ("forest", {"n_estimators": 10}),
    "boosting": ("boosting", {"n_estimators": 20}),
    "pipeline": ("logistic", {"alpha": 0.01, "pca": 3}),
    "kernel": ("svm", {"kernel": "rbf"}),
    "knn": ("knn", {}),
    "pca": ("pca", {"n_components": 3}),
}
ALL_KINDS = " ".join(KINDS)
SUPERVISED = ALL_KINDS.removesuffix(" pca")
CLASSIFIERS = SUPERVISED.replace(" linear", "")
STEPWISE = SUPERVISED.replace(" pipeline", "")
TREES = "tree forest boosting"
INSTANCE_BASED_KINDS = ("kernel", "knn")  # too slow to train or evaluate on a large table
MAX_INSTANCE_ROWS = 5000


@dataclass(frozen=True)
class Shape:
    """Tables of (g, y, x1, x2, ...), (g, y, x), (g, y, j), (g, y, p) and (g, kind, name, model)."""

    name: str
    rows: int
    features: int
    groups: int = 1
    levels: int = 0  # of text features; without them, the features are numbers

    @property
    def table(self) -> str:
        return f"functions_{self.name}"

    def get_placeholders(self, kind: str) -> dict[str, str]:
        """The values of the placeholders in a case's queries."""
        learner, options = KINDS[kind]
        exclude_option = {"exclude": ["g", "y"] if kind == "pca" else ["g"]}
        name = f"'{self.table} {kind} 0'"
        bytea = f"(SELECT model FROM {self.table}_models WHERE kind = '{kind}' AND g = 0)"
        join = f"JOIN {self.table}_models m ON m.g = t.g AND m.kind = '{kind}'"
        grouped = self.groups > 1
        return {
            "table": self.table,
            "last": f"x{self.features}",
            "by": "GROUP BY g" if grouped else "",
            "kind": kind,
            "learner": learner,
            "y": "" if kind == "pca" else "y,",
            "target": "" if kind == "pca" else "'y',",
            "target_or_null": "NULL" if kind == "pca" else "'y'",
            "options": f"'{json.dumps(options | exclude_option)}'",
            "array_options": f"'{json.dumps(options)}'",
            "name": "m.name" if grouped else name,
            "bytea": "m.model" if grouped else bytea,
            "join": join if grouped else "",
        }

    def create_tables(self, connection: Any, directory: Path) -> None:
        if connection.execute("SELECT to_regclass(%s)", [self.table]).fetchone()[0]:
            return
        table, names = self.table, [f"x{j + 1}" for j in range(self.features)]
        value = f"'level ' || floor({{}} * {self.levels})" if self.levels else "{}"
        script = f"""
            SELECT setseed(0);
            CREATE TABLE {table} AS
            SELECT i % {self.groups} AS g, x1 + x2 * x3 + random() > 1.25 AS y,
                   {", ".join(f"{value.format(x)} AS {x}" for x in names)}
            FROM (SELECT i, {", ".join(f"random() AS {x}" for x in names)}
                  FROM generate_series(1, {self.rows}) i) numbers;
            CREATE TABLE {table}_array AS SELECT g, y, ARRAY[{", ".join(names)}] AS x FROM {table};
            CREATE TABLE {table}_json AS SELECT g, y, to_jsonb(t) AS j FROM {table} t;
            CREATE TABLE {table}_scores AS
            SELECT g, y, (y::int + 3 * random()) / 4 AS p FROM {table};
            CREATE TABLE {table}_models (g int, kind text, name text, model bytea);"""
        for kind in KINDS:
            limit = (
                MAX_INSTANCE_ROWS if kind in INSTANCE_BASED_KINDS and self.groups == 1 else "ALL"
            )
            script += f"""
                INSERT INTO {table}_models SELECT g, '{kind}', '{table} {kind} ' || g,
                       ml_train_{{learner}}(t, {{target}} {{options}})
                FROM (SELECT * FROM {table} LIMIT {limit}) t GROUP BY g;
                """.format(**self.get_placeholders(kind))
        connection.execute(f"{script} CREATE INDEX ON {table}_models (kind, g); ANALYZE")


SHAPES = (
    Shape("small", 1000, 5),
    Shape("large", 100_000, 28),
    Shape("wide", 1000, 300),
    Shape("text", 5000, 10, levels=20),
    Shape("grouped", 20_000, 5, groups=500),
)


@dataclass
class Case:
    label: str
    queries: dict[str, str]  # by interface; one with {pages} reads as many as a timing needs
    kinds: str = "logistic"
    skipped_shapes: str = ""  # space-separated names
    per_row: bool = True  # or per call, of which the grouped shape makes one for each group
    all_combinations: bool = False  # every kind through every interface

    def iterate_variants(self) -> Iterator[tuple[str, str]]:
        for i, kind in enumerate(self.kinds.split()):
            for j, interface in enumerate(self.queries):
                if self.all_combinations or i == 0 or j == 0:
                    yield kind, interface


def make_row_case(call: str, kinds: str = "logistic", in_from: bool = False) -> Case:
    """`call` takes a model $m and a row $x. In the grouped shape, the model changes on each row."""
    value, lateral = ("1", f", {call}") if in_from else (call, "")
    queries = {}
    for interface, suffix, x, model in (
        ("row", "", "t", "{bytea}"),
        ("row, by name", "", "t", "{name}"),
        ("array", "_array", "x", "{bytea}"),
        ("json", "_json", "j", "{bytea}"),
    ):
        query = f"""SELECT count(v) FROM (SELECT {value} AS v FROM {{table}}{suffix} t {{join}}
                    {lateral} WHERE t.ctid < '({{pages}},0)') scored"""
        queries[interface] = query.replace("$m", model).replace("$x", x)
    if "$x" not in call:
        queries = {"": queries["row"]}
    if call.startswith("ml_evaluate"):
        del queries["array"]  # which has no target
    return Case(call, queries, kinds, all_combinations=call.startswith("ml_predict("))


def make_model_case(call: str, kinds: str = "logistic") -> Case:
    query = "SELECT count(*) FROM {table}_models m, " + call + " result WHERE m.kind = '{kind}'"
    models = {"": "m.model", "by name": "m.name"} if "$m" in call else {"": ""}
    queries = {interface: query.replace("$m", model) for interface, model in models.items()}
    return Case(call, queries, kinds, per_row=False)


def make_metric_case(call: str, in_frames: bool = False) -> Case:
    query = "SELECT count(v) FROM (SELECT %s AS v FROM {table}_scores %s) evaluated"
    queries = {"": query % (call, "{by}")}
    if in_frames:
        for name, rows in (("running", "UNBOUNDED"), ("sliding", 1000)):
            queries[name] = query % (f"{call} OVER (ROWS {rows} PRECEDING)", "")
    return Case(call, queries, skipped_shapes="wide text")


def make_table_case(call: str, kinds: str = "logistic", skipped_shapes: str = "") -> Case:
    query = f"SELECT count(*) FROM {call}".replace("$s", "'{table}'")
    models = {"": "{bytea}", "by name": "{name}"} if "$m" in call else {"": ""}
    queries = {interface: query.replace("$m", model) for interface, model in models.items()}
    return Case(call.split("(")[0], queries, kinds, f"grouped {skipped_shapes}")


def make_training_case(prefix: str, kinds: str, finish: str = "count(v)") -> Case:
    query = f"SELECT {finish} FROM (SELECT {prefix}_{{learner}}(%s) AS v FROM %s t {{by}}) fitted"
    queries = {
        "row": query % ("t, {target} {options}", "{table}"),
        "array": query % ("{y} x, {array_options}", "{table}_array"),
    }
    return Case(prefix, queries, kinds, all_combinations=True)


SCAN = Case("floor", {"": "SELECT count({last}) FROM {table} {by}"})
SERIAL_SCAN = Case("floor", make_row_case("{last}").queries)
SEARCH = "$s, 'y', '{learner}', options => {options}, folds => 2"
SEEDS = """grid => '{{"seed": [1, 2]}}'"""
CURVES = [f"ml_{name}(y, p)" for name in "roc_curve pr_curve calibration lift residuals".split()]
CURVES += ["ml_confusion(y, p > 0.5)", "ml_class_report(y, p > 0.5)"]
SECTIONS = {
    "training": [
        SCAN,
        make_training_case("ml_train", ALL_KINDS),
        make_training_case("ml_partial", "linear bayes pca", "ml_finish(ml_merge(v))"),
        make_table_case(
            "ml_fit('functions', $s, {target_or_null}, '{learner}', {options}, 0)", ALL_KINDS
        ),
    ],
    "predicting": [
        SERIAL_SCAN,
        make_row_case("ml_predict($m, $x)", SUPERVISED),
        make_row_case("ml_predict_batch($m, $x) OVER ()", SUPERVISED),
        make_row_case("ml_decision($m, $x)", SUPERVISED),
        make_row_case("ml_evaluate($m, $x)", SUPERVISED),
    ],
    "classifying": [
        SERIAL_SCAN,
        make_row_case("ml_classify($m, $x)", CLASSIFIERS),
        make_row_case("ml_classify($m, $x, NULL::boolean)"),
        make_row_case("ml_classify_batch($m, $x) OVER ()", CLASSIFIERS),
        make_row_case("ml_proba($m, $x)", CLASSIFIERS),
        make_row_case("ml_proba($m, $x, 'true')"),
        make_row_case("ml_decide($m, $x, '{{}}')", CLASSIFIERS),
    ],
    "explaining": [
        SERIAL_SCAN,
        make_row_case("ml_explain($m, $x)", SUPERVISED, in_from=True),
        make_row_case("ml_neighbors($m, $x)", "knn", in_from=True),
        make_row_case("ml_interval($m, $x)", "linear", in_from=True),
        make_row_case("ml_transform($m, $x)", "pca"),
        make_row_case("ml_inverse_transform($m, ARRAY[t.g, 0, 0])", "pca"),
        make_row_case("ml_is_test(t.g, 0.2)"),
    ],
    "models": [
        make_model_case("length(m.model)"),
        *(
            make_model_case(f"ml_{name}($m)", ALL_KINDS)
            for name in ("describe", "summary", "history")
        ),
        make_model_case("ml_classes($m)", CLASSIFIERS),
        make_model_case("ml_importance($m)", f"logistic linear svm bayes {TREES}"),
        make_model_case("ml_coefficients($m)", "logistic linear svm"),
        make_model_case("ml_components($m)", "pca pipeline"),
        make_model_case("ml_tree_nodes($m)", TREES),
        make_model_case("ml_pruning_path($m)", "tree"),
        make_model_case("ml_export($m, 'sql')", f"logistic {TREES}"),
        make_model_case("ml_export($m, 'dot')", TREES),
        make_model_case("ml_export($m, 'json')", ALL_KINDS),
        make_model_case("ml_import('json', ml_export(m.model, 'json'))", ALL_KINDS),
        make_model_case("ml_plot($m, 'tree')", TREES),
        make_model_case("ml_plot($m, 'importance')", f"logistic {TREES}"),
        make_model_case("ml_plot($m, 'coefficients')", "linear"),
        make_model_case("ml_plot($m, 'history')", "boosting"),
        make_model_case("ml_plot($m, 'variance')", "pca"),
        make_model_case("ml_options(m.kind)", "boosting"),
        make_model_case("ml_model(m.name)", "logistic forest"),
        make_model_case("ml_activate(m.name, 1)", "logistic forest"),
        make_model_case(
            "ml_drop(m.name || '+', ml_save(m.name || '+', m.model))", "logistic forest"
        ),
    ],
    "metrics": [
        make_metric_case("count(p)", in_frames=True),
        *(make_metric_case(f"ml_{name}(y, p)", True) for name in "auc pr_auc log_loss r2".split()),
        *(
            make_metric_case(f"ml_{name}(y, p)")
            for name in "brier hinge_loss mse rmse mae mape".split()
        ),
        *(
            make_metric_case(f"ml_{name}(y, p > 0.5)")
            for name in "accuracy precision recall f1".split()
        ),
        *(make_metric_case(curve) for curve in CURVES),
        *(make_metric_case(f"ml_plot({curve})") for curve in CURVES),
    ],
    "inspection": [
        SCAN,
        make_table_case("ml_drift($s, $s)"),
        make_table_case("ml_report($m, $s)", ALL_KINDS),
        make_table_case("ml_plot_boundary($m, $s, 'x1', 'x2')", SUPERVISED),
        make_table_case("ml_partial_dependence($m, $s, 'x1', points => 5)", SUPERVISED),
        make_table_case("ml_permutation_importance($m, $s, repeats => 1)", SUPERVISED, "wide"),
    ],
    "selection": [
        SCAN,
        make_table_case(f"ml_cross_validate({SEARCH})", SUPERVISED),
        make_table_case(f"ml_learning_curve({SEARCH}, points => 2)", SUPERVISED, "large"),
        make_table_case(f"ml_grid_search({SEARCH}, {SEEDS})", SUPERVISED, "large"),
        make_table_case(f"ml_select_features({SEARCH}, max_features => 2)", STEPWISE, "large wide"),
        make_table_case("ml_compare($s, 'y', folds => 2)", skipped_shapes="large wide text"),
    ],
}


def require_every_function(bench: Bench) -> None:
    queries = " ".join(
        case.queries[interface].format(pages=0, **SHAPES[0].get_placeholders(kind))
        for cases in SECTIONS.values()
        for case in cases
        for kind, interface in case.iterate_variants()
    )
    public = bench.execute("SELECT array_agg(proname::text) FROM pg_proc WHERE proname ~ '^ml_'")
    if missing := set(public) - set(re.findall(r"(ml_\w+)\(", queries)):
        raise SystemExit(f"bench_functions.py has no case for {', '.join(sorted(missing))}")


def is_applicable(case: Case, shape: Shape, kind: str, interface: str) -> bool:
    reads_all = case.per_row and "{pages}" not in case.queries[interface]
    return not (
        shape.name in case.skipped_shapes.split()
        or (interface == "array" and shape.levels)
        or (
            kind in INSTANCE_BASED_KINDS
            and reads_all
            and shape.rows > MAX_INSTANCE_ROWS * shape.groups
        )
    )


def measure_unit_seconds(
    bench: Bench, case: Case, shape: Shape, kind: str, interface: str
) -> float:
    query = case.queries[interface]

    def measure_seconds(pages: int = 0) -> float:
        statement = query.format(pages=pages, **shape.get_placeholders(kind))
        return measure_best_time(
            lambda: bench.execute(statement), bench.arguments.repeat, 0.02
        ).seconds

    if "{pages}" not in query:
        return measure_seconds() / (shape.rows if case.per_row else shape.groups)
    table = re.findall(r"FROM (\S+) t ", query)[0].format(table=shape.table)
    pages = 1
    while True:
        rows = bench.execute(f"SELECT count(*) FROM {table} WHERE ctid < '({pages},0)'")
        elapsed = measure_seconds(pages)
        # A group's model is decoded once, which must not dominate the time.
        if rows == shape.rows or elapsed > (0.004 if rows >= 4 * shape.groups else 0.05):
            return float(elapsed / rows)
        pages *= 8


def print_section(cases: list[Case], bench: Bench, *shapes: Shape) -> None:
    require_every_function(bench)
    for shape in shapes:
        bench.execute(
            f"""SELECT count(ml_save(name, model)) FROM {shape.table}_models
                WHERE name NOT IN (SELECT name FROM ml_models)"""
        )
    bench.execute("ANALYZE ml_models")
    line = "{:<66}" + "{:>11}" * len(shapes)
    print(line.format(f"us per {'row' if cases[0].per_row else 'call'}", *(s.name for s in shapes)))
    for case in cases:
        for kind, interface in case.iterate_variants():
            label = [case.label.replace("$", ""), kind if " " in case.kinds else "", interface]
            cells = [
                f"{1e6 * measure_unit_seconds(bench, case, shape, kind, interface):.2f}"
                if is_applicable(case, shape, kind, interface)
                else ""
                for shape in shapes
            ]
            print(line.format("; ".join(filter(None, label)), *cells), flush=True)


for section, section_cases in SECTIONS.items():
    benchmark(*SHAPES, name=f"functions.{section}")(partial(print_section, section_cases))
