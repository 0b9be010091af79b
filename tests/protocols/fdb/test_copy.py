"""tools/fdb_copy.py. No package registry has a FoundationDB server, so a gateway is the source."""

import os
import subprocess
import sys

from tests.protocols.fdb import launch
from tests.protocols.fdb.clients import copying, outages
from tests.support.gateway import BUILD, ROOT


def copy(source, target, *options):
    files = [launch.cluster_file(source), launch.cluster_file(target)]
    done = subprocess.run(
        [sys.executable, ROOT / "tools/fdb_copy.py", *files, "--library", BUILD / "lib", *options],
        env={**os.environ, **launch.sanitizer_environment(), "LD_LIBRARY_PATH": str(BUILD / "lib")},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_new_versionstamps_sort_after_the_copied_ones(make_gateway):
    source, target = make_gateway("fdb").start(), make_gateway("fdb").start()
    launch.run(source, copying.fill_source)
    launch.run(target, outages.write)
    status, said = copy(source, target)
    assert status == 1 and "the target has keys already" in said
    status, said = copy(source, source, "--replace")
    assert status == 1 and "the same database" in said

    status, said = copy(source, target, "--replace")
    assert status == 0 and "6,002 keys" in said, said
    launch.run(target.crash_and_restart(), copying.carry_on_in_target)


def test_only_an_administrator_advances_the_version_and_not_without_bound(make_gateway):
    users = {level: {"password": "p", "grants": {"fdb/*": level}} for level in ("write", "admin")}
    gateway = make_gateway("fdb", users=users).start()
    for user, version, code in [("write", copying.FAR_AHEAD, 6000), ("admin", 2**63 - 1, 2000)]:
        login = {"KVGATE_FDB_USER": user, "KVGATE_FDB_PASSWORD": "p"}
        launch.run(gateway, copying.be_refused_a_version, version, code, **login)
