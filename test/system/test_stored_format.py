"""Format versions, the fields `stages` and `children`, and the migration of version 1."""

import base64
import copy
import json
from pathlib import Path

import pytest

RELEASED_RECORDS = {
    record["name"]: record
    for record in map(
        json.loads, (Path(__file__).parents[1] / "stored/0.1.0.jsonl").read_text().splitlines()
    )
}
IMPORT_QUERY = "SELECT ml_import('json', %s)"
BOTH_STAGES = {"basis": {"pc1": "spline:3"}, "pca": 2}


@pytest.fixture(scope="module")
def database(module_db):
    module_db.execute("""
        CREATE TABLE samples AS
        SELECT sin(i) AS a, nullif(i % 7, 0) AS b, ARRAY[cos(i), i % 3, i % 5] AS c,
               sin(i) ^ 2 + (i % 7) / 3.0 + cos(7 * i) / 9 AS y
        FROM generate_series(1, 200) i""")
    return module_db


def train_model(database, options):
    return database.one("SELECT ml_train_linear(t, 'y', %s) FROM samples t", options)


def export_document(database, model):
    return json.loads(database.one("SELECT ml_export(%s, 'json')", model))


def get_format_version(stored):
    return int.from_bytes(stored[4:8], "little")


def get_field(document, name):
    return next(field for field in document["fields"] if field["name"] == name)


def get_values(document, name):
    return get_field(document, name)["values"]


def get_released_record(option):
    return next(record for name, record in RELEASED_RECORDS.items() if f'"{option}"' in name)


@pytest.mark.parametrize(
    ("options", "stage_kinds"),
    [
        ({"pca": 2}, ["pca"]),
        ({"basis": {"a": "poly:2"}}, ["basis"]),
        ({"basis": {"c[2]": "poly:2"}}, ["basis"]),
        (BOTH_STAGES, ["pca", "basis"]),
    ],
)
def test_stages_use_version_2_and_round_trip(database, options, stage_kinds):
    model = train_model(database, options)
    document = export_document(database, model)
    assert get_format_version(model) == document["version"] == 2
    stages = get_values(document, "stages")
    assert [get_values(stage, "kind")[0] for stage in stages] == stage_kinds
    assert [get_values(child, "kind") for child in get_values(document, "children")] == [["linear"]]
    assert database.one(IMPORT_QUERY, json.dumps(document, sort_keys=True)) == model


def test_other_models_and_states_use_version_1(database):
    model = train_model(database, {})
    state = database.one("SELECT ml_partial_linear(y, ARRAY[a]) FROM samples")
    assert get_format_version(model) == get_format_version(state) == 1
    assert export_document(database, model)["version"] == 1


@pytest.mark.parametrize("version", [0, 1, 3])
def test_a_wrong_header_version_is_rejected(database, version):
    model = bytearray(train_model(database, BOTH_STAGES))
    model[4] = version
    database.fails("SELECT ml_summary(%s)", bytes(model), state="XX001")


def test_importance_and_explanations_are_per_source_column(database):
    model = train_model(database, {"basis": {"a": "spline:4", "c[2]": "poly:2"}})
    assert sorted(database.column("SELECT feature FROM ml_importance(%s)", model)) == list("abc")
    total, prediction = database.rows(
        """SELECT (SELECT sum(contribution) FROM ml_explain(%s, t)), ml_predict(%s, t)
           FROM samples t LIMIT 1""",
        model,
        model,
    )[0]
    assert total == pytest.approx(prediction, rel=1e-12)


@pytest.mark.parametrize("name", RELEASED_RECORDS)
def test_a_released_model_round_trips_as_version_1(database, name):
    model = base64.b64decode(RELEASED_RECORDS[name]["model"])
    document = export_document(database, model)
    assert document["version"] == 1
    assert database.one(IMPORT_QUERY, json.dumps(document)) == model


def test_a_version_1_pipeline_is_migrated(database):
    record = get_released_record("pca")
    model, row = base64.b64decode(record["model"]), record["cases"][0][0]
    terms = database.column("SELECT term FROM ml_coefficients(%s)", model)
    assert terms == ["(intercept)", "pc1", "pc2"]
    assert len(database.one("SELECT ml_transform(%s, %s)", model, row)) == 2

    document = export_document(database, model)
    nested = {field["name"]: field for field in document["fields"] if field["type"] == "model"}
    assert list(nested) == ["reducer", "reduced"]
    nested["reducer"]["model"] = nested["reduced"]["model"]
    database.fails(IMPORT_QUERY, json.dumps(document), state="XX001", detail='"reducer"')


def test_a_version_1_basis_is_migrated(database):
    record = get_released_record("basis")
    model, (row, [expected]) = base64.b64decode(record["model"]), record["cases"][0]
    assert "signed_up^2" in database.column("SELECT term FROM ml_coefficients(%s)", model)
    assert sorted(database.column("SELECT feature FROM ml_importance(%s)", model)) == sorted(row)
    expression = database.one("SELECT ml_export(%s, 'sql')", model)
    columns = "age int, region text, autopay bool, signed_up date"
    query = f"SELECT {expression} FROM jsonb_to_record(%s) t ({columns})"
    assert database.one(query, row) == pytest.approx(expected)


def nest_in_itself(document, depth=1):
    for _ in range(depth):
        get_field(document, "children")["values"] = [copy.deepcopy(document)]


def set_kind(document, kind):
    get_field(document, "kind")["values"] = [kind]


CORRUPTIONS = {
    "no child": lambda model: get_values(model, "children").clear(),
    "two children": lambda model: get_values(model, "children").extend(
        get_values(model, "children")
    ),
    "no stages": lambda model: get_values(model, "stages").clear(),
    "missing stage": lambda model: get_values(model, "stages").pop(),
    "reversed stages": lambda model: get_values(model, "stages").reverse(),
    "unknown transformer": lambda model: set_kind(get_values(model, "stages")[0], "other"),
    "unknown child kind": lambda model: set_kind(get_values(model, "children")[0], "other"),
    "unsupervised child": lambda model: set_kind(get_values(model, "children")[0], "pca"),
    "parts in a plain kind": lambda model: set_kind(model, "linear"),
    "short child field": lambda model: get_values(
        get_values(model, "children")[0], "linear.weights"
    ).pop(),
    "children as bytes": lambda model: get_field(model, "children").update(type="u8", values=[0]),
    "pipeline as child": nest_in_itself,
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corrupt_parts_are_rejected(database, name):
    document = export_document(database, train_model(database, BOTH_STAGES))
    CORRUPTIONS[name](document)
    database.fails(IMPORT_QUERY, json.dumps(document), state="XX001")


def test_json_nesting_is_limited(database):
    document = export_document(database, train_model(database, BOTH_STAGES))
    database.fails(IMPORT_QUERY, json.dumps(document | {"version": 1}), state="22023")
    nest_in_itself(document, depth=4)
    database.fails(IMPORT_QUERY, json.dumps(document), state="22023", message="nesting depth")
