"""scripts/check-server-log, which fails a test run on a leak or a crash."""

import os
import signal
import subprocess
import time

import pytest

from support.server import CHECK_SERVER_LOG, Server


def check_log(path, *offset):
    return subprocess.run([CHECK_SERVER_LOG, path, *offset], capture_output=True).returncode


@pytest.mark.parametrize(
    "line",
    [
        "WARNING:  temporary file leak: File 7 still referenced",
        'WARNING:  relcache reference leak: relation "t" not closed',
        "WARNING:  resource was not closed: File 7",
        'TRAP: failed Assert("ptr != NULL"), File: "mcxt.c", Line: 1, PID: 1',
        "==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1",
        "src/pg/input/cell.c:1:1: runtime error: signed integer overflow",
    ],
)
def test_leak_or_crash_in_log_is_detected(tmp_path, line):
    log = tmp_path / "log"
    log.write_text(f"{line}\nWARNING:  the logistic fit did not converge\n")
    assert check_log(log) == 1
    assert check_log(log, str(len(line))) == 0


def test_removing_a_server_that_restarted_fails():
    server = Server()
    try:
        server.initialize()
        server.start()
        with server.connect() as db:
            os.kill(db.connection.info.backend_pid, signal.SIGKILL)
        deadline = time.monotonic() + 30
        while check_log(server.log) == 0 and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:
        with pytest.raises(subprocess.CalledProcessError):
            server.remove()
