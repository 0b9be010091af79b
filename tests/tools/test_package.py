"""The packages of the build under test. tools/check-packages builds them anew, and does more."""

import subprocess

import pytest

from tests.gateway.app.commands import put
from tests.support import gateway as support
from tests.support.gateway import BUILD, ROOT


def run(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    if BUILD.name.startswith("sanitize"):
        pytest.skip("a sanitized build is not for packing")
    folder = tmp_path_factory.mktemp("packages")
    run(ROOT / "tools/package", "--from", BUILD, folder)
    return folder


def test_the_tarball_serves_from_anywhere_with_its_own_libraries(
    packages, make_gateway, monkeypatch
):
    run("tar", "-C", packages, "-xf", *packages.glob("*.tar.gz"))
    home = next(packages.glob("kvgate-*/")).rename(packages / "a new home")
    outside = [
        line.split()[0]
        for line in run("ldd", home / "bin/kvgate").splitlines()
        if "=>" in line and str(home) not in line
    ]
    assert set(outside) <= {
        "libc.so.6",
        "libm.so.6",
        "libresolv.so.2",
        "libpthread.so.0",
        "libdl.so.2",
    }
    assert (home / "compat/tarantool").samefile(home / "bin/kvgate")
    assert (home / "include/foundationdb/fdb_c.h").exists()
    assert "Chart.js" in (home / "share/doc/kvgate/third-party/libjs-chart.js").read_text()

    monkeypatch.setattr(support, "KVGATE", home / "bin/kvgate")
    gateway = make_gateway("riak_http", "fdb").start()
    assert put(gateway, "b") == 204
    assert f"LD_LIBRARY_PATH='{home}/lib'" in gateway.log()


def test_the_deb_has_what_its_service_names(packages, tmp_path):
    [deb] = packages.glob("*.deb")
    run("dpkg-deb", "--extract", deb, tmp_path)
    assert "libh2o-evloop" in run("dpkg-deb", "--field", deb, "Depends")
    assert (tmp_path / "usr/lib/kvgate/lib/libfdb_c.so").exists()
    unit = (tmp_path / "lib/systemd/system/kvgate.service").read_text()
    assert "ExecStart=/usr/bin/kvgate serve /etc/kvgate/kvgate.yaml\n" in unit
    config = tmp_path / "etc/kvgate/kvgate.yaml"
    config.write_text(config.read_text().replace("/var/", f"{tmp_path}/var/"))
    assert "warning" not in run(tmp_path / "usr/bin/kvgate", "check", config)
