"""A real Flux instance that stays up while it is driven from outside."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile

from harness.commands import run

# The instance's initial program: report the environment, then wait for its driver to end.
_HOLD = "import json, os, sys; print('\\n' + json.dumps(dict(os.environ)), flush=True); input()"


class Instance:
    def __init__(self, env, log):
        self.env = env
        self._log = log

    def run(self, *command, env=None, **options):
        return run(*command, env={**self.env, **(env or {})}, **options)

    def flux(self, *arguments, **options):
        """The output of a flux command."""
        return self.run("flux", *arguments, **options).stdout.strip()

    def stderr(self):
        """What the brokers have printed so far."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()


@contextlib.contextmanager
def started(*launcher, env=None):
    """Start `launcher`, such as ("flux", "start") or ("flux-topo", "sandbox", ..., "--")."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            [*map(str, launcher), sys.executable, "-c", _HOLD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, **{key: str(value) for key, value in (env or {}).items()}},
        ) as process,
    ):
        line = next((line for line in process.stdout if line.startswith("{")), "{}")
        instance = Instance(json.loads(line), log)
        assert instance.env, f"the instance did not start:\n{instance.stderr()}"
        try:
            yield instance
        finally:
            try:
                process.communicate("\n", timeout=120)
            except subprocess.TimeoutExpired:
                process.terminate()
                raise
