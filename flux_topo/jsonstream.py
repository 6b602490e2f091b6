"""Parse JSON whose long lists are handed over in batches.

As Python objects, a whole graph takes ten times the memory of its text, and most of the time.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from flux_topo.files import json_errors

Keys = tuple[str, ...]
#: Takes some elements of a list, and the index of the first.
Sink = Callable[[list[Any], int], None]

_SPACE = re.compile(r"[ \t\n\r]*")
_BETWEEN_OBJECTS = re.compile(r"\}[ \t\n\r]*,[ \t\n\r]*\{")
_decode = json.JSONDecoder().raw_decode


def parse_in_batches(text: str, name: str, sinks: Mapping[Keys, Sink], size: int = 1 << 18) -> Any:
    """The document, with the lists that `sinks` name left empty. A batch has about `size` bytes."""
    with json_errors(name):
        return _Parser(text, sinks, size).document()


class _Parser:
    def __init__(self, text: str, sinks: Mapping[Keys, Sink], size: int) -> None:
        self._text, self._sinks, self._size = text, sinks, size
        self._above = {keys[:i] for keys in sinks for i in range(len(keys))}
        self._at = 0

    def document(self) -> Any:
        value = self._value(())
        self._skip_space()
        if self._at < len(self._text):
            raise self._error("Extra data")
        return value

    def _error(self, message: str) -> json.JSONDecodeError:
        return json.JSONDecodeError(message, self._text, self._at)

    def _skip_space(self) -> None:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()

    def _take(self, mark: str) -> bool:
        self._skip_space()
        found = self._text.startswith(mark, self._at)
        self._at += found
        return found

    def _another(self, closer: str) -> bool:
        if self._take(closer):
            return False
        if not self._take(","):
            raise self._error("Expecting ',' delimiter")
        return True

    def _whole(self) -> Any:
        self._skip_space()
        value, self._at = _decode(self._text, self._at)
        return value

    def _value(self, keys: Keys) -> Any:
        if keys in self._sinks and self._take("["):
            self._list(self._sinks[keys])
            return []
        if keys not in self._above or not self._take("{"):
            return self._whole()
        members = {}
        more = not self._take("}")
        while more:
            key = self._whole()
            if not isinstance(key, str) or not self._take(":"):
                raise self._error("Expecting a key and ':'")
            members[key] = self._value((*keys, key))
            more = self._another("}")
        return members

    def _list(self, sink: Sink) -> None:
        count = 0
        more = not self._take("]")
        while more:
            limit = self._at + self._size
            batch = self._at_once(limit) or [self._whole()]
            while (more := self._another("]")) and self._at < limit:
                batch.append(self._whole())
            sink(batch, count)
            count += len(batch)

    def _at_once(self, limit: int) -> list[Any]:
        """Guess where an element ends. The text up to there parses only if the guess is right."""
        guess = _BETWEEN_OBJECTS.search(self._text, limit, limit + self._size)
        if not guess:
            return []
        try:
            batch: list[Any] = json.loads(f"[{self._text[self._at : guess.start() + 1]}]")
        except ValueError:
            return []
        self._at = guess.start() + 1
        return batch
