"""Additional temporary servers from the private install: shards, standbys and restore targets."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from support.database import Database

# PostgreSQL refuses to run as root.
SERVER_USER: dict[str, Any] = {"user": "nobody", "group": "nogroup"} if os.geteuid() == 0 else {}
CHECK_SERVER_LOG = Path(__file__).parents[3] / "scripts/check-server-log"


class Server:
    """A cluster that listens only on a socket in its own directory, `host`."""

    port = 5432

    def __init__(self, bindir: str | None = None) -> None:
        self.bindir = Path(bindir or os.environ["FITMODEL_BINDIR"])
        self.host = tempfile.mkdtemp(prefix="fitmodel.", dir="/tmp")
        self.data = Path(self.host, "data")
        self.log = Path(self.host, "log")
        if SERVER_USER:
            shutil.chown(self.host, **SERVER_USER)

    def run(self, program: str, *arguments: object) -> str:
        """Runs one of PostgreSQL's programs as the server's user, connected to this server."""
        process = subprocess.run(
            [self.bindir / program, *map(str, arguments)],
            cwd=self.host,
            env=os.environ | {"PGHOST": self.host},
            capture_output=True,
            text=True,
            **SERVER_USER,
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def initialize(self) -> None:
        options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8"]
        self.run("initdb", "-D", self.data, "--data-checksums", "--no-sync", *options)

    def initialize_standby(self, primary: "Server") -> None:
        """Makes this a hot standby of `primary`, instead of `initialize`."""
        self.run("pg_basebackup", "-h", primary.host, "-D", self.data, "-R", "-N", "-c", "fast")

    def start(self, **settings: object) -> None:
        default_settings = {
            "listen_addresses": "",
            "unix_socket_directories": self.host,
            "fsync": "off",
        }
        with open(self.data / "postgresql.conf", "a") as conf:
            conf.writelines(
                f"{key} = '{value}'\n" for key, value in (default_settings | settings).items()
            )
        self.run("pg_ctl", "-w", "-D", self.data, "-l", self.log, "start")

    def stop(self, mode: str = "fast") -> None:
        self.run("pg_ctl", "-w", "-D", self.data, "-m", mode, "stop")

    def connect(self, **overrides: Any) -> Database:
        return Database(**({"host": self.host, "dbname": "postgres"} | overrides))

    def remove(self) -> None:
        """Stops and deletes the server, and fails if its log shows a leak or a crash."""
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        try:
            if self.log.exists():
                subprocess.run([CHECK_SERVER_LOG, self.log], check=True)
        finally:
            shutil.rmtree(self.host)
