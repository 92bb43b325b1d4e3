"""Fixtures for tests against the private server that scripts/server starts."""

import itertools
import os
from contextlib import ExitStack, contextmanager

import pytest

# Small fits are slower on many threads. The libraries read these as they load.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from support.database import Database  # noqa: E402
from support.learners import list_learners  # noqa: E402
from support.server import Server  # noqa: E402

name_counter = itertools.count()


def pytest_sessionstart():
    if "FITMODEL_BINDIR" not in os.environ:
        pytest.exit("these tests need a private server: run `make pytest` or `make test`", 2)


@contextmanager
def create_temporary_database(options="", template="template0"):
    name = f"test_{os.getpid()}_{next(name_counter)}"
    with Database() as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE {template} {options}")
        admin.execute(f"ALTER DATABASE {name} SET jit = off")
        try:
            with Database(dbname=name) as database:
                yield database
        finally:
            with Database() as cleanup_session:
                cleanup_session.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def create_temporary_schema(dbname):
    schema = f"test_{next(name_counter)}"
    with Database(dbname=dbname, options=f"-c search_path={schema},public") as database:
        database.execute(f"CREATE SCHEMA {schema}")
        existing_models = database.column("SELECT DISTINCT name FROM ml_models")
        yield database
        database.execute("ROLLBACK; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL")
        database.execute(f"DROP SCHEMA {schema} CASCADE")
        database.execute("DELETE FROM ml_models WHERE name <> ALL (%s::text[])", existing_models)
        database.execute("DELETE FROM _fitmodel.deleted_versions")


@pytest.fixture(scope="session")
def dbname():
    with create_temporary_database() as database:
        database.execute("CREATE EXTENSION fitmodel")
        yield database.conninfo["dbname"]


@pytest.fixture
def db(dbname):
    """A new connection in an empty schema. Its tables and models are dropped afterwards."""
    with create_temporary_schema(dbname) as database:
        yield database


@pytest.fixture(scope="module")
def module_db(dbname):
    """As `db`, but shared by a module, for tables and models that are slow to create."""
    with create_temporary_schema(dbname) as database:
        yield database


def make_database_factory():
    """Creates databases without the extension: new_database("ENCODING LATIN1 LOCALE 'C'")."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(
            create_temporary_database(*args, **kwargs)
        )


new_database = pytest.fixture(make_database_factory, name="new_database")
new_module_database = pytest.fixture(
    make_database_factory, name="new_module_database", scope="module"
)


@pytest.fixture(scope="module")
def new_server():
    """Starts extra servers without the extension: new_server(), new_server(primary=other)."""
    with ExitStack() as stack:

        def start_server(primary=None, **settings):
            server = Server()
            stack.callback(server.remove)
            if primary:
                server.initialize_standby(primary)
            else:
                server.initialize()
            server.start(**settings)
            return server

        yield start_server


def pytest_generate_tests(metafunc):
    """Parametrizes `any_learner`, `supervised` and `classifier` over the matching learners."""
    filters = {
        "any_learner": lambda learner: True,
        "supervised": lambda learner: learner.has_target,
        "classifier": lambda learner: learner.is_classifier,
    }
    for name in filters.keys() & metafunc.fixturenames:
        metafunc.parametrize(name, list(filter(filters[name], list_learners())), ids=str)
