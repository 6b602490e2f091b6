"""Run real commands."""

import os
import subprocess


def run(*command, status=0, env=None, stdin="", timeout=300, **options):
    """Run `command`, with `env` added to ours. Unless it is None, expect the exit `status`."""
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        text=True,
        env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        timeout=timeout,
        **options,
    )
    assert status is None or done.returncode == status, f"{done.stdout[-2000:]}\n{done.stderr}"
    return done


def topo(*arguments, **options):
    return run("flux-topo", *arguments, **options)
