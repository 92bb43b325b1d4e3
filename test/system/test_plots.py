"""ml_plot, ml_plot_boundary and ml_report, read back as XML."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest

from support.learners import load_task_tables

SVG = "{http://www.w3.org/2000/svg}"
MODEL_COLOR, FOREGROUND_COLOR = "#0072b2", "#1f2933"
LABELS = ["O'Hare", "<b>&amp;", '서울 "x"']
PRICE, TARGET = 'Unit "Price"', "</text><script>"
ALLOWED_TAGS = {"svg", "g", "text", "title", "path", "rect", "circle"}


class Plot:
    """A parsed and validated SVG plot, which converts pixel coordinates to data values."""

    def __init__(self, svg):
        self.root = ET.fromstring(svg) if isinstance(svg, str) else svg
        self.width, self.height = (float(self.root.get(side)) for side in ("width", "height"))
        for element in self.root.iter():
            assert element.tag.removeprefix(SVG) in ALLOWED_TAGS
            geometry = [value for key, value in element.items() if key != "aria-label"]
            assert not re.search("nan|inf", " ".join(geometry), re.IGNORECASE)
        for text in self.find_elements("text"):
            assert 0 <= float(text.get("x")) <= self.width
            assert 0 <= float(text.get("y")) <= self.height
        # A truncated text has its full value in its tooltip.
        self.texts = [t.findtext(f"{SVG}title") or t.text or "" for t in self.find_elements("text")]

    def find_elements(self, tag, **attributes):
        return [
            element
            for element in self.root.iter(SVG + tag)
            if all(element.get(k.replace("_", "-")) == v for k, v in attributes.items())
        ]

    def convert_pixels(self, axis, pixels):
        """Converts `pixels` to data values, by a linear fit to the tick labels of `axis`."""
        ticks = [
            (float(t.get(axis)) - (4.2 if axis == "y" else 0), float(t.text.replace("−", "-")))
            for t in self.find_elements("text", text_anchor="middle" if axis == "x" else "end")
            if re.fullmatch(r"−?[\d.]+", t.text or "")
        ]
        return np.polyval(np.polyfit(*np.array(ticks).T, 1), pixels)

    def read_path_points(self, color):
        (path,) = self.find_elements("path", stroke=color, fill="none")
        x, y = np.array(re.findall(r"[\d.]+", path.get("d")), float).reshape(-1, 2).T
        return self.convert_pixels("x", x), self.convert_pixels("y", y)


@pytest.fixture(scope="module")
def db(module_db):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 600))
    module_db.load(
        "t",
        {
            "a": a,
            "b": b,
            "v": 3 * a - b + rng.normal(size=600),
            "y": a - b + rng.normal(size=600) > 0,
        },
    )
    city = rng.integers(0, 3, 600)
    module_db.load(
        "Sales <2024>",
        {
            PRICE: a,
            "city": np.take(LABELS, city),
            TARGET: np.take(LABELS, np.where(a > 1, (city + 1) % 3, city)),
        },
    )
    load_task_tables(module_db, 120)
    return module_db


def train_model(db, learner, target="y", **options):
    query = f"SELECT ml_train_{learner}(t, '{target}', %s) FROM t"
    return db.one(query, {"features": ["a", "b"]} | options)


def test_roc_curve_coordinates_match_axes(db):
    plot = Plot(db.one("SELECT ml_plot(ml_roc_curve(y, a)) FROM t"))
    _, fpr, tpr, _ = np.array(db.rows("SELECT (unnest(ml_roc_curve(y, a))).* FROM t")).T
    assert np.array(plot.read_path_points(MODEL_COLOR)) == pytest.approx(
        np.array([fpr, tpr]), abs=0.004
    )
    assert f"Area under the curve {db.one('SELECT ml_auc(y, a) FROM t'):.3f}" in plot.texts
    assert {"ROC curve", "False positive rate", "True positive rate", "Chance"} <= {*plot.texts}


def test_residual_coordinates_match_axes(db):
    plot = Plot(db.one("SELECT ml_plot(ml_residuals(v, a)) FROM t"))
    markers = plot.find_elements("circle")
    plotted = [
        plot.convert_pixels(axis, [float(marker.get("c" + axis)) for marker in markers])
        for axis in "xy"
    ]
    expected = np.array(db.rows("SELECT a, v - a FROM t ORDER BY 2")).T
    assert np.array(plotted) == pytest.approx(expected, abs=0.06)


def test_confusion_matrix_shows_counts(db):
    rows = "(VALUES ('a', 'a', 7000), ('a', 'b', 3000), ('b', 'b', 12)) t(y, p, w)"
    plot = Plot(db.one(f"SELECT ml_plot(ml_confusion(y, p, w)) FROM {rows}"))
    assert plot.texts[-8:] == ["7,000", "70.0%", "3,000", "30.0%", "0", "0%", "12", "100%"]
    assert plot.texts[1].startswith("70.0% of 10,012 right")


@pytest.mark.parametrize("curve", ["confusion", "class_report"])
def test_many_classes_are_truncated_to_largest(db, curve):
    query = f"SELECT ml_plot(ml_{curve}('c' || i, 'c' || i, i)) FROM generate_series(1, 300) i"
    texts = Plot(db.one(query)).texts
    assert "The 40 largest of 300 classes" in texts[1]
    assert {t for t in texts if re.fullmatch(r"c\d+", t)} == {f"c{i}" for i in range(261, 301)}


@pytest.mark.parametrize(
    "element, cells",
    [
        ("roc_point", "v, v, w, v"),
        ("pr_point", "v, v, w, v"),
        ("calibration_bin", "v, v, v, w, w"),
        ("lift_point", "v, v, w, w"),
        ("residual_point", "v, v, w"),
        ("confusion_cell", "v::text, w::text, w"),
        ("class_score", "v::text, v, w, w, v"),
    ],
)
def test_extreme_array_values_give_valid_svg(db, element, cells):
    edge_values = [
        "NULL",
        "NaN",
        "Infinity",
        "-1e308",
        "1e299",
        "-7",
        "0",
        "5e-324",
        "1e-200",
        "0.5",
    ]
    for values in [edge_values, *([value] for value in edge_values), ["1e15", "1000000000000001"]]:
        query = f"""SELECT ml_plot(array_agg(({cells})::ml_{element}) || NULL::ml_{element})
            FROM unnest(%s::text::float8[]) v, unnest(%s::text::float8[]) w"""
        literal = "{" + ",".join(values) + "}"
        assert Plot(db.one(query, literal, literal)).texts
    empty = f"SELECT ml_plot('{{}}'::ml_{element}[]), ml_plot(NULL::ml_{element}[])"
    assert db.row(empty) == (None, None)


def test_coefficient_plot_matches_confidence_intervals(db):
    model = train_model(db, "linear", "v")
    plot = Plot(db.one("SELECT ml_plot(%s, 'coefficients')", model))
    query = "SELECT ci_low, ci_high FROM ml_coefficients(%s) WHERE term <> '(intercept)'"
    endpoints = [
        re.findall(r"[ML]([\d.]+)", p.get("d"))
        for p in plot.find_elements("path", stroke=MODEL_COLOR)
    ]
    plotted = plot.convert_pixels("x", np.array(endpoints, float))
    assert plotted == pytest.approx(np.array(db.rows(query, model)), abs=0.02)
    assert {"a", "b"} <= {*plot.texts} and "(intercept)" not in plot.texts


def test_importance_history_and_variance_plots_match_model(db):
    model = train_model(db, "boosting", "v", n_estimators=25, early_stopping=False)
    texts = Plot(db.one("SELECT ml_plot(%s, 'importance')", model)).texts
    fractions = db.column("SELECT importance FROM ml_importance(%s)", model)
    assert texts[-2:] == [f"{fraction:.1%}" for fraction in fractions]

    history = Plot(db.one("SELECT ml_plot(%s, 'history')", model)).read_path_points(MODEL_COLOR)
    expected = np.array(db.rows("SELECT * FROM ml_history(%s)", model), float).T
    assert np.array(history) == pytest.approx(expected, abs=0.06)

    pca = db.one("SELECT ml_train_pca(ARRAY[a, b, v]) FROM t")
    fractions = db.one("SELECT ml_describe(%s)", pca)["explained_variance_ratio"]
    bars = Plot(db.one("SELECT ml_plot(%s, 'variance')", pca)).find_elements("title")
    assert [bar.text for bar in bars] == [
        f"component {i + 1}: {s:.1%}" for i, s in enumerate(fractions)
    ]


def test_collapsed_tree_plot_counts_every_leaf(db):
    model = train_model(db, "tree", "v", min_samples_leaf=1, max_depth=30)
    leaves = db.one("SELECT ml_describe(%s)", model)["leaves"]
    plot = Plot(db.one("SELECT ml_plot(%s, 'tree')", model))
    collapsed_leaf_counts = [
        int(t.split()[0]) for t in plot.texts if re.fullmatch(r"\d+ leaves", t)
    ]
    terminal_node_count = (len(plot.find_elements("rect", rx="5")) + 1) // 2
    assert (
        terminal_node_count <= 16
        and sum(collapsed_leaf_counts) + terminal_node_count - len(collapsed_leaf_counts)
        == leaves
        > 100
    )

    forest = train_model(db, "forest", n_estimators=3)
    assert "Tree 3 of 3 for y" in Plot(db.one("SELECT ml_plot(%s, 'tree', 3)", forest)).texts
    db.fails("SELECT ml_plot(%s, 'tree', 4)", forest, state="22023", message="no tree 4")


def test_decision_boundary_is_at_probability_one_half(db):
    model = train_model(db, "logistic")
    plot = Plot(db.one("SELECT ml_plot_boundary(%s, 't', 'a', 'b')", model))
    a, b = plot.read_path_points(FOREGROUND_COLOR)
    query = "SELECT ml_predict(%s, p) FROM unnest(%s::float8[], %s::float8[]) p(a, b)"
    assert len(a) > 100 and db.array(query, model, a, b) == pytest.approx(0.5, abs=0.015)
    assert len(plot.find_elements("circle")) == 1 + db.one("SELECT count(*) FROM t WHERE NOT y")


def test_boundary_plot_supports_dates_booleans_and_nulls(db):
    db.execute("""CREATE VIEW dated AS SELECT date '2024-01-01' + (200 * a)::int AS day,
        nullif(b > 0, v > 5) AS flag, b, v FROM t""")
    query = """SELECT ml_plot_boundary(ml_train_linear(d, 'v'), 'dated', 'day', 'flag')
        FROM dated d"""
    texts = Plot(db.one(query)).texts
    assert {"Predicted v", "false", "true"} <= {*texts} and {"2024", "2024-01"} & {*texts}


def parse_report(page):
    root = ET.fromstring(page)
    assert not re.search("script|link|img|iframe", " ".join(e.tag for e in root.iter()))
    assert not re.search(r"url\(|@import|href=|src=", page)
    return root, [Plot(svg) for svg in root.iter(f"{SVG}svg")]


def test_every_learner_has_a_report(db, any_learner):

    model = any_learner.train(db)
    root, plots = parse_report(
        db.one("SELECT ml_report(%s, %s::regclass)", model, any_learner.table)
    )
    titles = {plot.texts[0] for plot in plots}
    metric_cards = {div.findtext("dt"): div.findtext("dd") for div in root.iter("div")}
    if not any_learner.has_target:
        assert titles == {"Variance explained"} and not metric_cards
        return
    metrics = db.one(f"SELECT ml_evaluate(%s, t) FROM {any_learner.table} t", model)
    if any_learner.task == "multiclass":
        assert "Confusion matrix" in titles and metric_cards["F1"] == f"{metrics['f1']:.3f}"
    elif any_learner.task == "binary":
        assert {"ROC curve", "Calibration", "Lift", "Confusion matrix"} <= titles
        assert metric_cards["AUC"] == f"{metrics['auc']:.3f}"
    else:
        assert {"Actual against predicted", "Residuals"} <= titles
        assert float(metric_cards["R²"]) == pytest.approx(metrics["r2"], abs=6e-4)
    assert db.one("SELECT ml_summary(%s)", model).startswith(root.findtext(".//pre")[:300])


@pytest.mark.parametrize("learner", ["tree", "logistic"])
def test_markup_in_names_is_escaped(db, learner):
    name, source = f"<i>{learner}", '"Sales <2024>"'
    db.execute(f"SELECT ml_save(%s, ml_train_{learner}(s, %s)) FROM {source} s", name, TARGET)
    root, plots = parse_report(db.one("SELECT ml_report(%s, %s::regclass)", name, source))
    assert root.findtext(".//h1") == name and "Sales <2024>" in "".join(root.itertext())
    assert {*LABELS} <= {*plots[0].texts} and PRICE in {t for p in plots for t in p.texts}

    query = "SELECT ml_plot_boundary(%s, %s::regclass, %s, 'city')"
    texts = Plot(db.one(query, name, source, PRICE)).texts
    assert {*LABELS, PRICE, f"Decision boundary for {TARGET}"} <= {*texts}


def test_wide_characters_keep_summary_aligned(db):
    db.execute("""CREATE TABLE ko AS SELECT i AS "가입 기간<", i % 3 AS "café", sin(i) AS y
                  FROM generate_series(1, 20) i""")
    model = db.one("SELECT ml_train_linear(ko, 'y') FROM ko")
    summary = parse_report(db.one("SELECT ml_report(%s, 'ko')", model))[0].find(".//pre")
    assert "".join(summary.itertext()) == db.one("SELECT ml_summary(%s)", model)
    spans = [(span.text, span.get("style")) for span in summary]
    assert spans == [(word, "display:inline-block;width:4ch") for word in ("가입", "기간")]


def test_report_on_date_target_shows_dates_and_error_unit(db):
    db.execute(
        "CREATE TABLE due AS SELECT i AS x, date '2024-01-01' + i AS day"
        " FROM generate_series(1, 300) i"
    )
    root, plots = parse_report(
        db.one("SELECT ml_report(ml_train_linear(d, 'day'), 'due') FROM due d")
    )
    assert plots[0].texts[0] == "Actual against predicted"
    assert plots[0].texts.count("2024-07") == 2
    assert "Errors are in seconds" in "".join(root.itertext())


def test_boundary_plot_labels_every_category(db):
    db.execute(
        "CREATE TABLE homes AS SELECT i AS x, 'n' || i % 40 AS district, i * 1.5 AS price"
        " FROM generate_series(1, 400) i"
    )
    query = (
        "SELECT ml_plot_boundary(ml_train_tree(h, 'price'), 'homes', 'x', 'district') FROM homes h"
    )
    assert {f"n{i}" for i in range(40)} <= {*Plot(db.one(query)).texts}


def test_long_labels_are_truncated_and_control_characters_replaced(db):
    long_label = "가나다 " * 200 + "end"
    plot = Plot(
        db.one("SELECT ml_plot(ml_confusion(%s::text, %s::text))", long_label, "a\x01\uffff")
    )
    assert long_label in plot.texts and "a\ufffd\ufffd" in plot.texts
    displayed_texts = [
        t[0].tail for t in plot.find_elements("text") if t.findtext(f"{SVG}title") == long_label
    ]
    assert all(len(text) < 30 and "…" in text and text.endswith("end") for text in displayed_texts)


def test_non_utf8_database_produces_ascii_svg(new_database):
    db = new_database("ENCODING LATIN1 LOCALE 'C'")
    db.execute("CREATE EXTENSION fitmodel")
    svg = db.one("SELECT ml_plot(ml_confusion('Zürich'::text, repeat('é', 99)))")
    assert svg.isascii() and {"Zürich", "é" * 99} <= {*Plot(svg).texts}


@pytest.mark.parametrize(
    "call, state, message, hint",
    [
        ("ml_plot(%s, 'coeficients')", "22023", "unknown plot", 'Did you mean "coefficients"'),
        ("ml_plot(%s, 'tree')", "0A000", 'no "tree" plot', "coefficients"),
        ("ml_plot(%s, 'coefficients', 2)", "22023", "does not apply", ""),
        ("ml_plot_boundary(%s, 't', 'a', 'v')", None, '"v"', ""),
        ("ml_plot_boundary(%s, 't', 'a', 'a')", "22023", 'both "a"', "ml_partial_dependence"),
        ("ml_report(%s, 'nothing')", "22000", '"nothing" has no usable rows', "target"),
    ],
)
def test_invalid_arguments_are_rejected(db, call, state, message, hint):
    db.execute("CREATE OR REPLACE VIEW nothing AS SELECT * FROM t LIMIT 0")
    db.fails(f"SELECT {call}", train_model(db, "logistic"), state=state, message=message, hint=hint)
