"""Makes every value in xpulse's snapshots wrong, from standard input to standard output.

Only the keys by which records are found stay as they are.
"""

import json
import sys
from typing import Any

KEYS = {"time", "id", "index", "pid", "partition_id"}


def distort(value: Any) -> Any:
    if isinstance(value, dict):
        kept = KEYS | {"device_id"} if "pid" in value else KEYS
        return {key: inner if key in kept else distort(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [distort(item) for item in value]
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return f"wrong_{value}"
    return 3 * (value or 0) + 10**13


def distort_snapshot(original: dict[str, Any]) -> dict[str, Any]:
    snapshot: dict[str, Any] = distort(original)
    for device in snapshot["accelerators"]:
        device["sample"]["throttle_reasons"].append("hw_slowdown")
        device["partitions"].append({"id": "MIG-wrong"})
        device["links"].append({"index": 99, "state": "up"})
        process = {"pid": 0, "device_id": device["device"]["id"], "foreign_pid": False}
        snapshot["processes"].append(process)
    return snapshot


text = sys.stdin.read()
for part in text.splitlines() if sys.argv[1] == "stream" else [text]:
    print(json.dumps(distort_snapshot(json.loads(part))))
