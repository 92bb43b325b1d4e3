"""The documentation's SQL runs, and every SQL object has a comment."""

import json
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SQL_BLOCK = re.compile(r"^ *```sql\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def get_page_name(page):
    return str(page.relative_to(ROOT))


def run_psql(database, script, directory):
    command = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-d", database.conninfo["dbname"], "-f", "-"]
    process = subprocess.run(command, input=script, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def extract_sql_script(page):
    """The page with all but its SQL blanked, so that psql's line numbers are the page's."""
    text, script = page.read_text(), ""
    for block in SQL_BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


@pytest.fixture(scope="module")
def demo_template(new_module_database):
    with new_module_database() as database:
        run_psql(database, (ROOT / "sql/demo/tables.sql").read_text(), ROOT)
    return database.conninfo["dbname"]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_sql_script(page)], ids=get_page_name
)
def test_examples_run(page, new_database, demo_template, tmp_path):
    database, script = new_database(template=demo_template), extract_sql_script(page)
    if not re.search(r"CREATE EXTENSION (IF NOT EXISTS )?fitmodel", script):
        database.execute("CREATE EXTENSION fitmodel")
    run_psql(database, script, tmp_path)


def test_demo_auc_exceeds_minimum(new_database, demo_template, tmp_path):
    database = new_database(template=demo_template)
    database.execute("CREATE EXTENSION fitmodel")
    (tmp_path / "build").mkdir()
    output = run_psql(database, (ROOT / "sql/demo/churn.sql").read_text(), tmp_path)
    scores = re.search(r"boosting_auc *\n[-+]+\n *([\d.]+) \| *([\d.]+)", output).groups()
    assert min(map(float, scores)) > 0.78
    assert "<svg" in (tmp_path / "build/churn.html").read_text()


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_object_has_a_comment(db):
    uncommented = db.column(
        """
        SELECT pg_describe_object(classid, objid, 0)
        FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid AND d.deptype = 'e'
        WHERE extname = 'fitmodel'
          AND NOT EXISTS (SELECT FROM pg_description WHERE (classoid, objoid) = (classid, objid))
          -- Array types and a table's row type come with another object.
          AND NOT EXISTS (SELECT FROM pg_depend part WHERE part.deptype = 'i'
                          AND (part.classid, part.objid) = (d.classid, d.objid))
        """
    )
    assert uncommented == []


def test_pgxn_metadata_version_matches_extension(db):
    metadata = json.loads((ROOT / "META.json").read_text())
    version = db.one("SELECT extversion FROM pg_extension WHERE extname = 'fitmodel'")
    assert metadata["version"] == metadata["provides"]["fitmodel"]["version"] == version
