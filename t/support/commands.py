"""Run real commands."""

from harness.commands import run, topo

__all__ = ["refusal", "run", "topo"]


def refusal(*arguments, **options):
    """The one line with which flux-topo turns `arguments` down."""
    done = topo(*arguments, status=None, **options)
    assert done.returncode in (1, 2), done.stderr
    assert done.stdout == ""
    [line] = done.stderr.splitlines()
    assert line.startswith("flux-topo: ")
    return line
