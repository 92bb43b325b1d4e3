"""Backward compatibility: models stored by a release still load and give the same predictions."""

import base64
import json
from pathlib import Path

import pytest

from support.learners import list_learners

RECORDS = {
    f"{path.stem} {record['name']}": record
    for path in sorted(Path(__file__).parents[1].glob("stored/*.jsonl"))
    for record in map(json.loads, path.read_text().splitlines())
}
SCORE_EXPRESSIONS = {
    "regression": "ARRAY[ml_predict(%s, %s)]",
    "classification": "ml_proba(%s, %s)",
}


@pytest.mark.parametrize("name", RECORDS)
def test_released_model_predictions_are_unchanged(module_db, name):
    db, model = module_db, base64.b64decode(RECORDS[name]["model"])
    expression = SCORE_EXPRESSIONS.get(
        db.one("SELECT ml_describe(%s)->>'task'", model), "ml_transform(%s, %s)"
    )
    for x, expected in RECORDS[name]["cases"]:
        assert db.one(f"SELECT {expression}", model, x) == pytest.approx(
            expected, rel=1e-6, abs=1e-9
        )
    assert db.one("SELECT ml_summary(%s)", model)


def test_every_learner_has_a_stored_model():
    stored_algorithms = {record["name"].split()[0] for record in RECORDS.values()}
    assert stored_algorithms == {learner.algorithm for learner in list_learners()}
