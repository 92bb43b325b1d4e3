"""A coordinator and two shards on temporary servers, connected by postgres_fdw or by Citus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pytest

from support.database import Database
from support.relay import Relay
from support.server import Server

COLUMNS = """(n int, a float8, b int, town text, day date, w float8, label text, amount int,
              almost_b float8, twice_b int)"""
ROWS = """SELECT n, a, b, town, date '2024-01-01' + n % 100 AS day, 1.0 + n % 3 AS w,
                 CASE WHEN coalesce(a, 0.5) + b * 0.1 + random() > 1.2
                     THEN 'Yes' ELSE 'no' END AS label,
                 (length(town) + 3 * random() + b)::int AS amount, b + 1e-8 * sin(n) AS almost_b,
                 2 * b AS twice_b
          FROM (SELECT n, CASE WHEN n % 11 > 0 THEN random() END AS a, (4 * random())::int AS b,
                       repeat('울', 1 + n % 3 + n % 2 * 2) AS town
                FROM generate_series(1, {}) n) s"""
FEATURES = {"features": ["a", "b", "town"]}


@dataclass
class Cluster:
    engine: str
    db: Database
    coordinator: Server
    shards: list[Server]
    relays: list[Relay]

    def fit(
        self,
        source: str,
        target: str | None,
        algorithm: str,
        options: dict | None = None,
        **named_arguments: object,
    ) -> Any:
        arguments = "".join(f", {name} => %s" for name in named_arguments)
        query = f"SELECT metrics FROM ml_fit(%s, %s, %s, %s, %s{arguments})"
        options = FEATURES | (options or {})
        return self.db.one(
            query, source, source, target, algorithm, options, *named_arguments.values()
        )

    def get_pull_notices(self) -> list[str]:
        return [n.message for n in self.db.notices if n.message.startswith("pulling")]

    def get_shard_name(self, index: int) -> str:
        return f'"shard{index}"' if self.engine == "postgres_fdw" else self.relays[index].host


def set_up_fdw_shards(db: Database, shards: list[Server], relays: list[Relay]) -> None:
    db.execute(
        f"CREATE EXTENSION postgres_fdw; CREATE TABLE sharded {COLUMNS} PARTITION BY LIST ((n % 2))"
    )
    for i, shard in enumerate(shards):
        with shard.connect() as remote:
            remote.execute(f"CREATE EXTENSION fitmodel; CREATE TABLE part{i} {COLUMNS}")
        db.execute(
            f"""CREATE SERVER shard{i} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{relays[i].host}',
                    dbname 'postgres', extensions 'fitmodel',
                        async_capable 'true', batch_size '1000');
                CREATE USER MAPPING FOR postgres SERVER shard{i};
                CREATE FOREIGN TABLE part{i} PARTITION OF sharded FOR VALUES IN ({i})
                    SERVER shard{i}"""
        )


def set_up_citus_shards(db: Database, shards: list[Server], relays: list[Relay]) -> None:
    db.execute("CREATE EXTENSION citus; SET citus.shard_count = 2")
    for shard, relay in zip(shards, relays, strict=True):
        with shard.connect() as remote:
            remote.execute("CREATE EXTENSION citus; CREATE EXTENSION fitmodel")
        db.execute("SELECT citus_add_node(%s, %s)", relay.host, shard.port)
    db.execute(f"CREATE TABLE sharded {COLUMNS}; SELECT create_distributed_table('sharded', 'n')")


@contextmanager
def start_cluster(
    engine: str, new_server: Callable[..., Server], probe_db: Database
) -> Iterator[Cluster]:
    """Table `sharded` is distributed; `single` holds the same rows on the coordinator."""
    if not probe_db.rows("SELECT FROM pg_available_extensions WHERE name = %s", engine):
        pytest.skip(f"this server has no {engine}")
    settings = {"shared_preload_libraries": "citus", "ssl": "off"} if engine == "citus" else {}
    coordinator, *shards = (new_server(**settings) for _ in range(3))
    relays = [Relay(shard) for shard in shards]
    with coordinator.connect() as db:
        db.execute("CREATE EXTENSION fitmodel")
        if engine == "citus":
            db.execute("ALTER SYSTEM SET citus.node_conninfo = 'sslmode=disable'")
            db.execute("SELECT pg_reload_conf()")
        (set_up_citus_shards if engine == "citus" else set_up_fdw_shards)(db, shards, relays)
        db.execute(f"SELECT setseed(0); CREATE TABLE single AS {ROWS.format(3000)}")
        db.execute("INSERT INTO sharded SELECT * FROM single")
        yield Cluster(engine, db, coordinator, shards, relays)
