"""A run without Flux is never green without saying so."""

import shutil
import sys
from pathlib import Path

import pytest
from support.commands import run

TOP = Path(__file__).resolve().parents[2]


def test_require_flux_fails_where_a_test_would_skip(tmp_path):
    test = "t/basics/test_docs.py::test_the_sandbox_example"
    command = sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test
    options = {"env": {"PATH": tmp_path}, "cwd": TOP}
    assert "1 skipped" in run(*command, **options).stdout
    assert "flux is not on PATH" in run(*command, "--require-flux", status=4, **options).stderr


@pytest.fixture
def ci(tmp_path):
    """Run .ci/run on a PATH with only `programs`, beside a ./dev that prints its arguments."""
    shutil.copytree(TOP / ".ci", tmp_path / ".ci")
    (tmp_path / "dev").write_text('#!/bin/sh\necho "$@"\nexit "$STATUS"\n')
    (tmp_path / "dev").chmod(0o755)

    def lines(*programs, status=0):
        for name in "bash", "dirname", *programs:
            (tmp_path / name).symlink_to(shutil.which(name))
        env = {"PATH": tmp_path, "STATUS": status}
        return run(tmp_path / ".ci/run", env=env, status=status).stdout.splitlines()

    return lines


@pytest.mark.flux
def test_ci_requires_flux_where_it_is_installed(ci):
    assert ci("flux") == ["test --require-flux", "lint"]


@pytest.mark.parametrize(("status", "steps"), [(0, ["test", "lint"]), (1, ["test"])])
def test_ci_without_flux_ends_with_a_warning(ci, status, steps):
    *ran, last = ci(status=status)
    assert ran == steps
    assert "flux is not on PATH. NOT TESTED: scheduling" in last
