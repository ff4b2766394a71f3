"""Compares the NVLinks with `nvidia-smi nvlink`."""

from collections.abc import Iterator, Sequence

from .comparison import Field, Values, column, compare_field, compare_values
from .fields import bus_id
from .nvidia_smi import Answers
from .report import Result, Status, skip
from .smi_formats import Unreadable, number
from .xpulse import Json

PACKET_ERRORS = [
    "Malformed packet Errors", "Buffer overrun Errors", "Rx Errors", "Rx remote Errors",
    "Rx General Errors", "Tx discards",
]  # fmt: skip


def kibibytes(text: str) -> float:
    return number(text.replace(",", "")) * 1024


def packet_errors(values: Values) -> float:
    counts = [column(label)(values) for label in PACKET_ERRORS]
    if None in counts:
        raise Unreadable("nvidia-smi lacks one of the counters")
    return int(sum(counts))


LINK_FIELDS = [
    Field("remote_pci_bus_id", column("Remote Device", parse=bus_id)),
    Field("tx_bytes", column("Data Tx", parse=kibibytes)),
    Field("rx_bytes", column("Data Rx", parse=kibibytes)),
    Field("err_replay", column("Replay Errors")),
    Field("err_recovery", column("Recovery Errors", "Total link recovery events")),
    Field("err_crc_flit", column("CRC Errors")),
    Field("err_packets", packet_errors),
    Field("err_integrity", column("Local link integrity Errors")),
    Field("err_symbols", column("Symbol Errors")),
]


def active_links(answers: Answers) -> list[int]:
    return [link for link, values in answers.links.items() if "B/s" in values.get("", "")]


def merge(name: str, results: list[Result]) -> Result:
    """Gives one result for all links, because a line for each would bury the rest of the report."""
    for status in (Status.FAILED, Status.OK, Status.ABSENT):
        if matching := [result for result in results if result.status is status]:
            first = matching[0]
            count = f"{len(matching)} of {len(results)} links"
            return Result(status, name, f"{count}, such as {first.name}: {first.detail}")
    return skip(name, results[0].detail)


def compare_links(label: str, device: Json, answers: Sequence[Answers]) -> Iterator[Result]:
    name, status = f"{label} links that are up", answers[0].link_status
    has_none = "inactive" in status.lower() or "does not have" in status
    if not (answers[0].links or has_none):
        yield skip(name, f"nvidia-smi printed {status!r}")
        return
    links = [link for link in device["links"] if link["state"] == "up"]
    theirs = [active_links(it) or None for it in answers]
    yield compare_values(name, [link["index"] for link in links] or None, theirs)
    listed = [link for link in device["links"] if link["index"] in active_links(answers[0])]
    for field in LINK_FIELDS if listed else []:
        results = [
            compare_field(
                f"link {link['index']}",
                field,
                link,
                [it.links.get(link["index"], {}) for it in answers],
            )
            for link in listed
        ]
        yield merge(f"{label} links.{field.name}", results)
