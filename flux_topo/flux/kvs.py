"""JSON values in the instance's KVS, which outlasts a restart. Only the owner has access."""

from __future__ import annotations

import base64
import errno
import json
from typing import Any

from flux_topo.flux.broker import Broker, RpcError

_WHERE = {"namespace": "primary", "flags": 0}


def get(broker: Broker, key: str) -> Any:
    """Return the value of `key`, or None if it has none."""
    try:
        answer = broker.rpc("kvs.lookup", {"key": key, **_WHERE}, rank=0)
    except RpcError as error:
        if error.errno == errno.ENOENT:
            return None
        raise
    return json.loads(base64.b64decode(answer["val"]["data"]))


def put(broker: Broker, key: str, value: Any) -> None:
    data = base64.b64encode(json.dumps(value).encode()).decode()
    write = {"key": key, "flags": 0, "dirent": {"ver": 1, "type": "val", "data": data}}
    broker.rpc("kvs.commit", {"ops": [write], **_WHERE}, rank=0)
