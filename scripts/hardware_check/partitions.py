"""Compares the MIG devices."""

from collections.abc import Iterator, Sequence

from .comparison import Field, column, compare_field, compare_values
from .nvidia_smi import Answers, Gpu
from .report import Result
from .smi_formats import MIB, mebibytes
from .xpulse import Json


def memory(name: str, label: str) -> Field:
    paths = [f"{section}/{label}" for section in ("Shared FB Memory Usage", "FB Memory Usage")]
    return Field(name, column(*paths, parse=mebibytes), 4 * MIB)


PARTITION_FIELDS = [
    Field("gpu_instance_id", column("GPU Instance ID")),
    Field("compute_instance_id", column("Compute Instance ID")),
    memory("memory_total_bytes", "Total"),
    memory("memory_used_bytes", "Used"),
]


def compare_partitions(gpu: Gpu, device: Json, answers: Sequence[Answers]) -> Iterator[Result]:
    ours = {partition["id"]: partition for partition in device["partitions"]}
    listed = sorted(uuid for uuid, _ in gpu.mig_devices)
    yield compare_values(f"{gpu.label} MIG devices", sorted(ours) or None, [listed or None])
    sections = [it.details.all("MIG Device") for it in answers]
    for index, (uuid, profile) in enumerate(gpu.mig_devices):
        if uuid not in ours:
            continue
        label = f"{gpu.label} MIG {index}"
        yield compare_values(f"{label} profile", ours[uuid]["profile"], [profile])
        values = [entries[index].values() for entries in sections if index < len(entries)]
        for field in PARTITION_FIELDS:
            yield compare_field(label, field, ours[uuid], values)
