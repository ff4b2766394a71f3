"""Checks the profiling counters (GPM) and the PCIe traffic under loads whose nature is known.

Agreement with `nvidia-smi dmon` shows that xpulse reads what NVIDIA's tool reads. The known loads
show that the values mean what xpulse says that they mean.
"""

from collections.abc import Iterator
from statistics import median

from .comparison import compare_values
from .context import Context
from .load import running_load
from .report import CheckError, Result, Status, expect, skip
from .smi_formats import MIB, numbers_in_column
from .xpulse import Json

# The GPM metric and the column of `nvidia-smi dmon` for each of xpulse's fields.
GPM_METRICS = {
    "gr_engine_active_percent": (1, "gract"),
    "sm_active_percent": (2, "smutil"),
    "sm_occupancy_percent": (3, "smocc"),
    "tensor_active_percent": (5, "mmaact"),
    "dram_active_percent": (10, "dram"),
    "fp64_active_percent": (11, "fp64"),
    "fp32_active_percent": (12, "fp32"),
    "fp16_active_percent": (13, "fp16"),
    "pcie_tx_bps": (20, "pcitx"),
    "pcie_rx_bps": (21, "pcirx"),
    "nvlink_rx_bps": (60, "nvlrx"),
    "nvlink_tx_bps": (61, "nvltx"),
}
DMON = ["dmon", "--gpm-metrics", ",".join(str(metric) for metric, _ in GPM_METRICS.values())]

Bounds = dict[str, tuple[float, float]]

# The bounds are wide, because they have to hold for every model. They still tell a counter from
# its neighbours, and a percentage from a fraction.
UNUSED, HIGH, FULL = (0, 10), (30, 100), (80, 100)
LOADS: dict[str, Bounds] = {
    "idle": {
        "util_percent": UNUSED,
        "gr_engine_active_percent": UNUSED,
        "sm_active_percent": UNUSED,
    },
    # One warp keeps the GPU busy all the time, and leaves nearly all of it unused.
    "one_warp": {
        "util_percent": FULL,
        "gr_engine_active_percent": FULL,
        "sm_active_percent": UNUSED,
        "sm_occupancy_percent": UNUSED,
    },
    "fp32": {
        "sm_active_percent": FULL,
        "sm_occupancy_percent": HIGH,
        "fp32_active_percent": HIGH,
        "fp64_active_percent": UNUSED,
        "tensor_active_percent": UNUSED,
        "dram_active_percent": UNUSED,
    },
    "fp64": {"fp64_active_percent": HIGH, "fp32_active_percent": UNUSED},
    # Some models run a part of this arithmetic on their tensor cores or FP32 pipes.
    "fp16": {"fp16_active_percent": (10, 100), "fp64_active_percent": UNUSED},
    "tensor": {"tensor_active_percent": (20, 100), "fp64_active_percent": UNUSED},
    "memory": {"dram_active_percent": HIGH, "tensor_active_percent": UNUSED},
    # The bounds of these two follow from the rate that the load measures.
    "upload": {},
    "download": {},
}


def traffic_bounds(name: str, bytes_per_s: float) -> Bounds:
    """The GPU counts packet headers too, and the requests that travel the other way."""
    forward, backward = ("rx", "tx") if name == "upload" else ("tx", "rx")
    return {
        f"pcie_{forward}_bps": (0.7 * bytes_per_s, 1.6 * bytes_per_s),
        f"pcie_{backward}_bps": (0, 0.5 * bytes_per_s),
    }


def median_of(devices: list[Json], field: str) -> float | None:
    values = [device["sample"][field] for device in devices]
    known: list[float] = [value for value in values if value is not None]
    return round(median(known), 2) if known else None


def compare_with_dmon(
    name: str, devices: list[Json], rows: list[dict[str, str]]
) -> Iterator[Result]:
    missing = []
    for field, (_, heading) in GPM_METRICS.items():
        numbers = numbers_in_column(rows, heading)
        if not numbers:
            missing.append(heading)
            continue
        theirs, tolerance = median(numbers), 10.0
        if field.endswith("_bps"):
            theirs *= MIB
            tolerance = 0.2 * theirs + 50 * MIB
        ours = median_of(devices, field)
        yield compare_values(f"{name} {field} against dmon", ours, [theirs], tolerance)
    if missing:
        yield skip(f"{name} against dmon", f"nvidia-smi has no values for {', '.join(missing)}")


def check_bounds(name: str, devices: list[Json], bounds: Bounds) -> Iterator[Result]:
    for field, (low, high) in bounds.items():
        value, reason = median_of(devices, field), devices[-1]["unavailable"].get(f"sample.{field}")
        if value is None and reason == "unsupported":
            # If nvidia-smi has this value, the comparison with dmon fails.
            yield Result(Status.ABSENT, f"{name} {field}", "xpulse says that the GPU lacks it")
        else:
            detail = f"xpulse {reason if value is None else value}, expected {low:g} to {high:g}"
            yield expect(value is not None and low <= value <= high, f"{name} {field}", detail)


def check_load(context: Context, name: str) -> Iterator[Result]:
    gpu = context.target
    with running_load(context, name) as load:
        # The two programs sample in turn, so that neither can disturb the other's counters.
        devices = [it for _, it in context.xpulse.stream_device(context.seconds, gpu.uuid)]
        rows = context.smi.monitor(*DMON, "-i", str(gpu.index), "-c", "5")
        printed = load.stop()
    if gpu.mig_devices:
        yield skip(name, "the load has only a part of a GPU that is in MIG mode")
        return
    yield from compare_with_dmon(name, devices, rows)
    yield from check_bounds(name, devices, LOADS[name])
    if name in ("upload", "download"):
        if context.smi.query(["c2c.mode"])[gpu.uuid].get("c2c.mode") == "Enabled":
            yield skip(f"{name} PCIe traffic", "this GPU copies over its links to the CPU")
        else:
            yield from check_bounds(name, devices, traffic_bounds(name, float(printed[-1])))


def check_activity(context: Context) -> Iterator[Result]:
    capability = context.smi.query(["compute_cap"])[context.target.uuid].get("compute_cap", "")
    for name in LOADS:
        if name == "tensor" and capability.startswith(("6.", "7.0", "7.2")):
            yield skip(name, "this load needs compute capability 7.5")
            continue
        try:
            yield from check_load(context, name)
        except CheckError as error:
            yield Result(Status.FAILED, name, str(error))
