"""ml_import on minimal model files, so that these tests need neither XGBoost nor LightGBM."""

import math

import pytest

from support.model_files import (
    CITIES,
    IMPORT,
    assert_predictions,
    build_lightgbm_file,
    build_xgboost_file,
    encode_labels,
)

BIG_INTEGERS = [-(2**63), 2**53, 2**53 + 1, 2**63 - 1]


@pytest.mark.parametrize("minor", [1, 2, 3])
@pytest.mark.parametrize("labels", [CITIES, ["a", "b", "c", "é"]])
def test_xgboost_truncated_labels_are_rejected(db, minor, labels):
    text = build_xgboost_file(encode_labels(labels, count_characters=True), [3, minor, 0])
    message = f'feature "c" has non-ASCII category labels, which XGBoost 3.{minor} truncates'
    db.fails(IMPORT, "xgboost", text, {}, state="0A000", message=message, hint="3.4")


def test_xgboost_label_with_invalid_utf8_is_reported(db):
    encoding = encode_labels(["a", "b", "c", "é"], count_characters=True)
    text = build_xgboost_file(encoding, [3, 4, 2])
    db.fails(IMPORT, "xgboost", text, {}, state="22023", message='label 4 of feature "c"')


@pytest.mark.parametrize(
    ("version", "key", "labels"),
    [
        ([3, 2, 0], "values", ["Berlin", "Geneva", "Madrid", "Paris"]),
        ([3, 4, 0], "values", CITIES),
        ([3, 5, 0], "utf8_bytes", CITIES),
    ],
)
def test_xgboost_text_labels(db, version, key, labels):
    model = db.one(IMPORT, "xgboost", build_xgboost_file(encode_labels(labels, key), version), {})
    db.load("t", {"c": labels})
    assert_predictions(db, model, "t", [0, 10, 20, 30])


@pytest.mark.parametrize("column_type", ["bigint", "numeric"])
def test_xgboost_big_integer_labels(db, column_type):
    text = build_xgboost_file({"type": 15, "values": BIG_INTEGERS}, [3, 4, 2])
    rows = f"(SELECT unnest(ARRAY{[*BIG_INTEGERS, 2**53 + 2]}::{column_type}[]) AS c) t"
    assert_predictions(db, db.one(IMPORT, "xgboost", text, {}), rows, [0, 10, 20, 30, 0])


def test_xgboost_uint64_labels_written_as_negative(db):
    labels = [1, 2**53 + 1, 2**63 + 1, 2**64 - 1]
    values = [label - 2**64 if label >= 2**63 else label for label in labels]
    model = db.one(
        IMPORT, "xgboost", build_xgboost_file({"type": 16, "values": values}, [3, 3, 1]), {}
    )
    assert_predictions(db, model, f"(SELECT unnest(ARRAY{labels}) AS c) t", [0, 10, 20, 30])


@pytest.mark.parametrize("first", [2**53, 2**63 - 4, -(2**63), 10**30])
def test_lightgbm_big_integer_labels(db, first):
    labels = list(range(first, first + 4))
    model = db.one(IMPORT, "lightgbm", build_lightgbm_file([labels]), {})
    assert_predictions(db, model, f"(SELECT 0 AS a, unnest(ARRAY{labels}) AS c) t", [0, 10, 0, 0])


@pytest.mark.parametrize(
    ("labels", "feature_infos", "message"),
    [
        (["high", "low", "mid"], "[0:2] -1:0:1:2:3:4", 'feature "c" has values from 0 to 4'),
        (["low", "mid", "high"], "[0:2] -1:0:1:2", 'both feature "c" and feature "a"'),
        ([10, 20, 30], "[0:2] -1:0:1:2", "ambiguous"),
        (["10", "20", "30"], "[0:2] -1:0:1:2", "ambiguous"),
        ([10, 20, 30, 40], "[0:2] -1:0:1", "ambiguous"),
    ],
)
def test_lightgbm_ordered_category_requires_categorical_option(db, labels, feature_infos, message):
    text = build_lightgbm_file([labels], feature_infos)
    db.fails(IMPORT, "lightgbm", text, {}, state="22023", message=message, hint='"categorical"')
    model = db.one(IMPORT, "lightgbm", text, {"categorical": ["a"]})
    db.load("t", {"a": labels[:3], "c": [1, 0, 1]})
    assert_predictions(db, model, "t", [10, 1, 11])


def test_codes_are_rejected_for_text_labels(db):
    """The labels may belong to `a`. Then `c` is a code, and must not be scored as missing."""
    text = build_lightgbm_file([["x", "y", "z"]], "[0:2] -1:0:1:2")
    model = db.one(IMPORT, "lightgbm", text, {})
    for row in {"a": "z", "c": 1}, {"a": 2, "c": 1}:
        db.fails("SELECT ml_predict(%s, %s)", model, row, state="42804")


def test_lightgbm_categorical_option_is_checked_against_the_ranges(db):
    text = build_lightgbm_file([CITIES], "[0:9] -1:0:1:2:3")
    db.fails(IMPORT, "lightgbm", text, {"categorical": ["a"]}, state="22023", message="from 0 to 9")


@pytest.mark.parametrize(
    ("labels", "feature_infos"),
    [
        (["female", "male"], "[0:1] -1:0:1"),
        ([0, 1], "[0:1] -1:0:1"),
        ([False, True], "[0:1] -1:0:1"),
        ([30, 20, 10], "[0:1] -1:0:1:2"),
    ],
)
def test_lightgbm_unordered_category_with_indicator_feature(db, labels, feature_infos):
    model = db.one(IMPORT, "lightgbm", build_lightgbm_file([labels], feature_infos), {})
    db.load("t", {"a": [1, 0], "c": labels[:2]})
    assert_predictions(db, model, "t", [1, 10])


TEXT_VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "trailing_spaces": lambda text: text.replace("\n", "  \n") + " ",
    "trailing_tabs": lambda text: text.replace("\n", "\t\n"),
    "indentation": lambda text: " \n  " + text.replace("\n", "\n  "),
    "combined": lambda text: "\ufeff" + text.replace("\n", " \t\r\n"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_whitespace_and_bom_do_not_change_the_model(db, variant):
    lightgbm_file = build_lightgbm_file([CITIES])
    files = {
        "lightgbm": lightgbm_file,
        "xgboost": build_xgboost_file(encode_labels(CITIES), [3, 4, 2]),
        "json": db.one("SELECT ml_export(ml_import('lightgbm', %s), 'json')", lightgbm_file),
    }
    for format_name, text in files.items():
        expected = db.one(IMPORT, format_name, text, {})
        assert db.one(IMPORT, format_name, TEXT_VARIANTS[variant](text), {}) == expected


@pytest.mark.parametrize(
    "conversion",
    ["%s::text", "encode(%s, 'escape')", "split_part(encode(%s, 'escape'), '\\000', 1)"],
)
def test_ubjson_is_rejected_with_a_hint(db, conversion):
    content = b"{L" + (7).to_bytes(8, "big") + b"learner{"
    query = f"SELECT ml_import('xgboost', {conversion})"
    db.fails(query, content, state="0A000", message="UBJSON", hint="model.json")


def test_big_integer_class_labels(db):
    classes = [2**53 + 1, 2**63 - 1]
    text = build_lightgbm_file([CITIES], objective="binary sigmoid:1")
    model = db.one(IMPORT, "lightgbm", text, {"classes": classes})
    assert db.one("SELECT ml_classes(%s)", model) == [str(label) for label in classes]
    expression = db.one("SELECT ml_export(%s, 'sql', %s)", model, {"class": classes[1]})
    probability = db.one(f"SELECT {expression} FROM (SELECT 1 AS a, 'Paris' AS c) t")
    assert probability == pytest.approx(1 / (1 + math.exp(-1)))
