"""Read files as people save them, and write them whole or not at all."""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import IO, Any, Union

from flux_topo.errors import InputError, TopoError

StrPath = Union[str, "os.PathLike[str]"]

MIB = 1 << 20
#: For one node's XML or record, and for settings. The largest real capture has 0.3 MiB.
MAX_SMALL_FILE = 64 * MIB
#: For R, JGF and job history. R for 11,520 nodes has 230 MiB.
MAX_LARGE_FILE = 4096 * MIB

_PIECE = 4 * MIB
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/self)/fd/[0-9]+")
# At most a part of a number or of a word such as null. A crash may leave zeros after it.
_LAST_WORD = re.compile(r"[-+.0-9a-zE]{0,8}[\s\0]*")


def display_name(path: StrPath) -> str:
    """What to call `path` in a message."""
    name = os.fspath(path)
    return "standard input" if name == "-" else name


def read_text(
    path: StrPath,
    limit: int = MAX_SMALL_FILE,
    *,
    may_be_empty: bool = False,
    codepage: str | None = None,
) -> str:
    """The text of `path` ("-" is standard input), through gzip, any BOM and CRLF.

    `codepage` reads a file that is not UTF-8, as a spreadsheet's plain CSV is not.
    """
    name = display_name(path)
    try:
        if os.fspath(path) == "-":
            if sys.stdin is None:
                raise InputError(f"{name} is closed")
            data = _read_at_most(sys.stdin.buffer, name, limit)
        else:
            with open(path, "rb") as stream:
                _check_size(size := os.fstat(stream.fileno()).st_size, name, limit)
                # In one piece, a large file is not copied again.
                data = _read_at_most(stream, name, limit, max(size, _PIECE))
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from None
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, name, limit)
    text = _decode(data, name, codepage)
    if not may_be_empty and (not text or text.isspace()):
        raise InputError(f"{name}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_json(text: str, name: str) -> Any:
    """Parse JSON that came from `name`."""
    with json_errors(name):
        return json.loads(text)


@contextlib.contextmanager
def json_errors(name: str) -> Iterator[None]:
    """Turn what a JSON parser raises into one line about `name`."""
    try:
        yield
    except json.JSONDecodeError as error:
        raise InputError(f"{name}: {_json_fault(error)}") from None
    except RecursionError:
        raise InputError(f"{name}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{name}: a number in the JSON has thousands of digits") from None


def read_json(path: StrPath, limit: int = MAX_SMALL_FILE) -> Any:
    """The JSON value in `path`."""
    return parse_json(read_text(path, limit), display_name(path))


@contextlib.contextmanager
def atomic_output(path: StrPath | None) -> Iterator[IO[str]]:
    """A stream that replaces `path` only when the block ends well. None or "-" is stdout."""
    if path is None or os.fspath(path) == "-":
        yield sys.stdout
        sys.stdout.flush()
        return
    if not os.path.basename(path):
        raise InputError(f"cannot write {os.fspath(path)!r}: it is not the name of a file")
    try:
        try:
            old = os.stat(path)
        except FileNotFoundError:
            old = None
        if _DESCRIPTOR.fullmatch(os.path.abspath(path)) or (old and not stat.S_ISREG(old.st_mode)):
            # Never replace a device, a pipe, or a log that the shell has opened for us.
            with open(path, "a", encoding="utf-8") as stream:
                yield stream
        else:
            with _replacement(os.path.realpath(path), old) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TopoError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


@contextlib.contextmanager
def _replacement(target: str, old: os.stat_result | None) -> Iterator[IO[str]]:
    folder, name = os.path.split(target)
    scratch = os.path.join(folder, f".{name[:200]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "x", encoding="utf-8") as stream:
            if old is not None:
                with contextlib.suppress(PermissionError):
                    os.fchown(stream.fileno(), old.st_uid, old.st_gid)
                os.fchmod(stream.fileno(), stat.S_IMODE(old.st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(scratch, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(scratch)
        raise


def _json_fault(error: json.JSONDecodeError) -> str:
    text, at = error.doc, error.pos
    if error.msg == "Extra data":
        return f"other text follows the JSON at line {error.lineno}: {_first_words(text, at)}"
    # A banner may begin as a list does: "[login1] Welcome".
    if at < 80 and text[:at].strip() in ("", "[") and text[at:80].strip():
        found = "XML" if text.startswith("<", at) else _first_words(text, 0)
        return f"expected JSON, found {found}"
    if _LAST_WORD.fullmatch(text, at) or error.msg.startswith("Unterminated"):
        return f"the JSON is truncated at line {error.lineno}"
    cause = error.msg.removesuffix(" at")
    return f"not valid JSON at line {error.lineno}, column {error.colno}: {cause}"


def _first_words(text: str, at: int) -> str:
    return repr(text[at : at + 120].lstrip().partition("\n")[0][:40])


def _check_size(size: int, name: str, limit: int) -> None:
    if size > limit:
        raise InputError(f"{name}: larger than the limit of {limit // MIB} MiB")


def _read_at_most(stream: Any, name: str, limit: int, piece: int = _PIECE) -> bytes:
    chunks: list[bytes] = []
    size = 0
    while chunk := stream.read(piece):
        size += len(chunk)
        _check_size(size, name, limit)
        chunks.append(chunk)
        piece = _PIECE
    return b"".join(chunks)


def _gunzip(data: bytes, name: str, limit: int) -> bytes:
    import gzip
    import io
    import zlib

    try:
        return _read_at_most(gzip.GzipFile(fileobj=io.BytesIO(data)), name, limit)
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{name}: the gzip data is truncated or damaged") from None


def _decode(data: bytes, name: str, codepage: str | None) -> str:
    encoding = next((known for mark, known in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:4].count(0) == 2:  # UTF-16 without a mark
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if codepage and encoding == "utf-8" and 0 not in data:
            return data.decode(codepage, "replace")
        raise InputError(f"{name}: not {error.encoding} text (byte {error.start})") from None
