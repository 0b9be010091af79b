"""What tools/lib/setup.sh asks of the system, whose programs are replaced by ones that only log."""

import shutil
import subprocess

import pytest

from tests.support.gateway import ROOT


@pytest.fixture
def need_packages(tmp_path):
    def run(packages, uid, has_sudo=True):
        programs = {
            "id": f"echo {uid}",
            "dpkg-query": 'case "$3" in have*) echo installed;; gone) echo config-files;; esac',
            "apt-get": 'echo "apt-get $*" >>calls',
            **({"sudo": 'printf "sudo " >>calls; exec "$@"'} if has_sudo else {}),
        }
        for name, body in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        for name in ("grep", "env"):
            (tmp_path / name).symlink_to(shutil.which(name))
        (tmp_path / "calls").touch()
        done = subprocess.run(
            ["/bin/sh", "-euc", f'. "$root/tools/lib/setup.sh"; need_packages {packages}'],
            env={"PATH": tmp_path, "root": ROOT},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        return done, (tmp_path / "calls").read_text().splitlines()

    return run


@pytest.mark.parametrize(("uid", "prefix"), [(0, ""), (1000, "sudo ")])
def test_only_what_is_missing_is_installed(need_packages, uid, prefix):
    done, (update, install) = need_packages("have1 new have2 gone", uid)
    assert done.returncode == 0
    assert update.startswith(f"{prefix}apt-get update")
    assert install.startswith(f"{prefix}apt-get install") and install.endswith("mends new gone")


def test_nothing_missing_takes_no_root(need_packages):
    done, calls = need_packages("have1 have2", 1000, has_sudo=False)
    assert (done.returncode, calls) == (0, [])


def test_without_root_it_names_the_packages(need_packages):
    done, calls = need_packages("have new", 1000, has_sudo=False)
    assert (done.returncode, calls) == (1, [])
    assert "installing new\n" in done.stderr and "there is no sudo" in done.stderr


@pytest.mark.parametrize(
    "script", ["tools/build", "tools/run", "tools/test", "tools/lint", ".ci/run"]
)
def test_help_is_given_from_any_folder(tmp_path, script):
    said = subprocess.check_output([ROOT / script, "--help"], cwd=tmp_path, text=True)
    assert said.startswith(f"Usage: {script}") and "shellcheck" not in said
