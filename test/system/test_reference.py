"""docs/reference.md matches the output of scripts/reference.sql."""

from test_docs import ROOT, run_psql


def test_reference_page_is_up_to_date(db, tmp_path):
    generated = run_psql(db, (ROOT / "scripts/reference.sql").read_text(), tmp_path)
    assert generated == (ROOT / "docs/reference.md").read_text(), "run `make reference`"
