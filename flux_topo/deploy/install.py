"""Put flux-topo where one Flux installation finds it, and take exactly that away again."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from flux_topo.bundled import ETC
from flux_topo.deploy import stubs
from flux_topo.deploy.environment import executable
from flux_topo.deploy.flux_dirs import Places
from flux_topo.deploy.siteconfig import config_file
from flux_topo.errors import FluxError, InputError, TopoError
from flux_topo.files import atomic_output, read_json
from flux_topo.flux.broker import Broker
from flux_topo.flux.config import frobnicators

MANIFEST_VERSION = 1


class Step(NamedTuple):
    #: "create", "update", "keep" or "remove".
    action: str
    path: Path


class _Manifest(NamedTuple):
    """What install made, by the paths that Flux sees."""

    #: The SHA-256 of each as it was written, in the order of writing.
    files: dict[str, str]
    directories: list[str]


class Installation:
    """Flux's directories at `places`, found under the staging `root`."""

    def __init__(self, places: Places, root: Path = Path("/")) -> None:
        self._places = places
        self._root = Path(os.path.abspath(root))

    def install(self, shared: Mapping[str, str], *, dry_run: bool = False) -> list[Step]:
        """Write all of it or none. `shared` has the files for the share directory."""
        old = self._manifest() or _Manifest({}, [])
        files = self._files(shared)
        for path in files:
            if self._real(path).exists() and not self._is_ours(path, old):
                raise TopoError(f"{self._real(path)} is not as install left it: move it away")
        steps = [Step(self._action(path, text), self._real(path)) for path, text in files.items()]
        settings = self._places.settings
        if os.path.lexists(self._real(settings)):
            steps.insert(0, Step("keep", self._real(settings)))
        else:
            steps.insert(0, Step("create", self._real(settings)))
            files = {settings: (ETC / "topo.toml").read_text(encoding="utf-8"), **files}
        if not dry_run:
            self._write(files, old)
        return steps

    def uninstall(self, *, dry_run: bool = False) -> list[Step]:
        """Remove what install made, except for settings that the site has edited."""
        manifest = self._manifest()
        if manifest is None:
            missing = self._real(self._places.manifest)
            raise TopoError(f"flux-topo is not installed here: there is no {missing}")
        if self._root == Path("/") and _in_use(self._places.rewrite):
            raise TopoError(
                "the running instance would take no more jobs without its frobnicator:"
                " run flux topo reload --off first"
            )
        steps = []
        # The config goes first, since it names the frobnicator.
        for path in sorted(map(Path, manifest.files), key=lambda p: p != self._places.config):
            if self._is_ours(path, manifest):
                steps.append(Step("remove", self._real(path)))
            elif path == self._places.settings and self._real(path).exists():
                steps.append(Step("keep", self._real(path)))
            elif self._real(path).exists():
                raise TopoError(f"{self._real(path)} is not as install left it: move it away")
        if not dry_run:
            for step in steps:
                if step.action == "remove":
                    _remove(step.path)
            self._real(self._places.manifest).unlink()
            _remove_if_empty([self._real(Path(folder)) for folder in manifest.directories])
        return steps

    def _files(self, shared: Mapping[str, str]) -> dict[Path, str]:
        """Return the text of each file. The config is last, since it names the frobnicator."""
        places = self._places
        return {
            places.shell_plugin: stubs.lua_stub(ETC / "shell/topo.lua"),
            places.startup_task: stubs.python_stub(ETC / "modprobe/rc1.d/topo.py"),
            places.submission_plugin: stubs.python_stub(ETC / "cli/topo.py"),
            places.rewrite: stubs.frobnicator_stub(ETC / "ingest/topo.py"),
            places.commands / "flux-topo": stubs.command_stub(executable()),
            **{places.share / path: text for path, text in shared.items()},
            places.config: config_file(self._real(places.config), places.rewrite, self._root),
        }

    def _write(self, files: Mapping[Path, str], old: _Manifest) -> None:
        paths = [self._places.manifest, *files]
        absent = {folder for path in paths for folder in path.parents if not self._is_dir(folder)}
        manifest = {
            "version": MANIFEST_VERSION,
            "files": old.files | {str(p): _digest(text.encode()) for p, text in files.items()},
            "directories": sorted({*old.directories, *map(str, absent - {Path("/")})}),
        }
        # The manifest comes first, so that uninstall can clear up after a kill.
        texts = {self._places.manifest: json.dumps(manifest, indent=1) + "\n", **files}
        with _public_files(), contextlib.ExitStack() as undo:
            undo.callback(_remove_if_empty, [self._real(folder) for folder in absent])
            for path, text in texts.items():
                real = self._real(path)
                if self._action(path, text) == "keep":
                    continue
                before = real.read_text(encoding="utf-8") if real.exists() else None
                real.parent.mkdir(parents=True, exist_ok=True)
                _put(real, text)
                undo.callback(_put, real, before)
            undo.pop_all()

    def _manifest(self) -> _Manifest | None:
        path = self._real(self._places.manifest)
        if not path.exists():
            return None
        document = read_json(path)
        try:
            if document["version"] != MANIFEST_VERSION:
                raise InputError(f"{path}: a newer flux-topo wrote this; use that one")
            return _Manifest(
                {os.fspath(name): digest for name, digest in document["files"].items()},
                [os.fspath(name) for name in document["directories"]],
            )
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: not a manifest that flux-topo install wrote") from None

    def _real(self, path: Path) -> Path:
        return self._root.joinpath(*path.parts[1:])

    def _is_dir(self, path: Path) -> bool:
        return self._real(path).is_dir()

    def _is_ours(self, path: Path, manifest: _Manifest) -> bool:
        real = self._real(path)
        return real.is_file() and _digest(real.read_bytes()) == manifest.files.get(str(path))

    def _action(self, path: Path, text: str) -> str:
        real = self._real(path)
        if not real.exists():
            return "create"
        return "keep" if real.read_bytes() == text.encode() else "update"


def private_folder() -> Path | None:
    """A folder that keeps other users from this package, whose files their jobs must read."""
    folders = ETC, *ETC.parents
    return next((folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH), None)


def _in_use(rewrite: Path) -> bool:
    try:
        return str(rewrite) in frobnicators(Broker().config())
    except FluxError:  # No instance runs here.
        return False


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@contextlib.contextmanager
def _public_files() -> Iterator[None]:
    """Create files that every user can read, whatever the admin's umask is."""
    before = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(before)


def _put(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink()
        return
    with atomic_output(path) as stream:
        stream.write(text)
        if text.startswith("#!"):
            os.fchmod(stream.fileno(), 0o755)


def _remove(path: Path) -> None:
    path.unlink()
    if path.suffix == ".py":  # Flux's Python may have left bytecode.
        cache = path.with_name("__pycache__")
        for compiled in cache.glob(f"{path.stem}.*.pyc"):
            compiled.unlink()
        _remove_if_empty([cache])


def _remove_if_empty(folders: list[Path]) -> None:
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
