"""The fields of a device that nvidia-smi also has, with their names there."""

import re

from .comparison import Column, Field, Values, column
from .smi_formats import MIB, mebibytes, number
from .xpulse import Json

FLAGS = {"Enabled": True, "Yes": True, "True": True, "Disabled": False, "No": False, "False": False}
RECOVERY_ACTIONS = {"reset": "reset_gpu", "reboot": "reboot_node"}
FABRIC_FLAGS = {
    "route_recovery": "Route Recovery in progress",
    "route_unhealthy": "Route Unhealthy",
    "access_timeout_recovery": "Access Timeout Recovery",
}


def flag(text: str) -> bool:
    if text not in FLAGS:
        raise ValueError(text)
    return FLAGS[text]


def snake_case(text: str) -> str:
    return text.lower().replace(" ", "_")


def first_word(text: str) -> str:
    return text.split()[0]


def nanoseconds(microseconds: str) -> float:
    return number(microseconds) * 1000


def bus_id(text: str) -> str:
    """nvidia-smi writes the domain with eight digits, and the kernel with at least four."""
    domain, bus, rest = text.lower().split(":")[:3]
    return f"{int(domain, 16):04x}:{bus}:{rest}"


def device_id(text: str) -> str:
    return f"{text[6:]}:{text[2:6]}".lower()


def recovery_action(text: str) -> str:
    return RECOVERY_ACTIONS.get(snake_case(text), snake_case(text))


def has_cpu_links(values: Values) -> bool:
    return bool(column("GPU C2C Mode", parse=flag)(values))


def repair_pending(values: Values) -> bool | None:
    paths = [f"ECC Errors/{part} Repair Pending" for part in ("Channel", "TPC")]
    flags = [column(path, parse=flag)(values) for path in paths]
    return None if flags == [None, None] else any(flags)


def fabric_state(values: Values) -> str | None:
    state: str | None = column("Fabric/State", parse=snake_case)(values)
    if state != "completed":
        return state
    # The status is the name of any NVML error, so an error here is an answer.
    status = values["Fabric/Status"].lower()
    if status in ("n/a", "not supported"):
        return None
    return "completed" if "success" in status else "failed"


def summarize_fabric_faults(faults: set[str]) -> list[str]:
    """Limited capacity is a summary of other faults, so it counts only where it stands alone."""
    return sorted(faults - {"limited_capacity"}) or sorted(faults) or ["healthy"]


def their_fabric_health(values: Values) -> list[str] | None:
    prefix = "Fabric/Health/"
    if f"{prefix}Bandwidth" not in values:
        raise KeyError(prefix)
    paths = [path for path in values if path.startswith(prefix)]
    health = {path.removeprefix(prefix): column(path, parse=str)(values) for path in paths}
    if not any(health.values()):
        return None
    faults = {name for name, label in FABRIC_FLAGS.items() if health.get(label) == "True"}
    if health["Bandwidth"] == "Degraded":
        faults.add("degraded_bandwidth")
    if health.get("Incorrect Configuration") not in (None, "None"):
        faults.add("incorrect_configuration")
    if health.get("Summary") == "Limited Capacity":
        faults.add("limited_capacity")
    return summarize_fabric_faults(faults)


def our_fabric_health(device: Json) -> list[str] | None:
    text = device["health_counters"]["fabric_health"]
    if text is None:
        return None
    # nvidia-smi has no known line for a disconnected fabric manager.
    faults = set(re.findall(r"\w+", str(text))) - {"healthy", "manager_disconnected"}
    return summarize_fabric_faults(faults)


SYSTEM_FIELDS = [
    Field("driver_version", column("KMD Version", "Driver Version", parse=first_word)),
    Field("runtime_version", column("CUDA UMD Version", "CUDA Version", parse=first_word)),
]

IDENTITY_FIELDS = [
    Field("device.name", column("name", parse=str)),
    Field("device.vendor_index", column("index")),
    Field("device.brand", column("Product Brand", parse=str)),
    Field("device.architecture", column("Product Architecture", parse=str)),
    Field("device.compute_capability", column("compute_cap", parse=str)),
    Field("device.serial", column("serial", parse=str)),
    Field("device.part_number", column("Board Part Number", parse=str)),
    Field("device.firmware_version", column("vbios_version", parse=str)),
    Field("device.pci.bus_id", column("pci.bus_id", parse=bus_id)),
    Field("device.pci.device_id", column("pci.device_id", parse=device_id)),
    Field("device.memory_total_bytes", column("memory.total", parse=mebibytes), MIB),
    Field("device.persistence_mode", column("persistence_mode", parse=flag)),
    Field("device.compute_mode", column("compute_mode", parse=snake_case)),
    Field("device.ecc_enabled", column("ecc.mode.current", parse=flag)),
    Field("device.power_limit_default_w", column("power.default_limit"), 0.01),
    Field("device.power_limit_min_w", column("power.min_limit"), 0.01),
    Field("device.power_limit_max_w", column("power.max_limit"), 0.01),
    Field("device.memory_temp_max_c", column("Temperature/Memory Max Operating Temp")),
    Field("device.clock_core_max_mhz", column("clocks.max.graphics")),
    Field("device.clock_mem_max_mhz", column("clocks.max.memory")),
    Field("device.pcie_max_gen", column("pcie.link.gen.max")),
    Field("device.pcie_device_max_gen", column("pcie.link.gen.gpumax")),
    Field("device.pcie_max_width", column("pcie.link.width.max")),
    Field("device.mig.enabled", column("mig.mode.current", parse=flag)),
    Field("device.mig.pending", column("mig.mode.pending", parse=flag)),
    Field(
        "device.cpu_link_count > 0",
        has_cpu_links,
        ours=lambda device: bool(device["device"]["cpu_link_count"]),
    ),
]

SAMPLE_FIELDS = [
    Field("sample.util_percent", column("utilization.gpu"), 10),
    Field("sample.memory_bandwidth_util_percent", column("utilization.memory"), 10),
    Field("sample.encoder_util_percent", column("utilization.encoder"), 10),
    Field("sample.decoder_util_percent", column("utilization.decoder"), 10),
    Field("sample.jpeg_util_percent", column("utilization.jpeg"), 10),
    Field("sample.ofa_util_percent", column("utilization.ofa"), 10),
    Field("sample.memory_total_bytes", column("memory.total", parse=mebibytes), MIB),
    Field("sample.memory_used_bytes", column("memory.used", parse=mebibytes), 4 * MIB),
    Field("sample.memory_free_bytes", column("memory.free", parse=mebibytes), 4 * MIB),
    Field("sample.memory_reserved_bytes", column("memory.reserved", parse=mebibytes), MIB),
    Field("sample.temp_c", column("temperature.gpu"), 2),
    Field("sample.memory_temp_c", column("temperature.memory"), 2),
    Field("sample.fan_percent", column("fan.speed"), 3),
    Field("sample.power_w", column("power.draw"), 15),
    Field("sample.power_limit_w", column("enforced.power.limit"), 0.01),
    Field("sample.clock_core_mhz", column("clocks.current.graphics"), 120),
    Field("sample.clock_mem_mhz", column("clocks.current.memory"), 1),
    Field("sample.pstate", column("pstate", parse=lambda text: number(text[1:]))),
    Field("sample.pcie_gen", column("pcie.link.gen.current")),
    Field("sample.pcie_width", column("pcie.link.width.current")),
]

POWER_CAP_TIME = column("clocks_event_reasons_counters.sw_power_cap", parse=nanoseconds)
THERMAL_TIME = column("clocks_event_reasons_counters.sw_thermal_slowdown", parse=nanoseconds)

HEALTH_FIELDS = [
    *(
        Field(f"health_counters.ecc_{kind}_{period}", column(f"ecc.errors.{kind}.{period}.total"))
        for kind in ("corrected", "uncorrected")
        for period in ("volatile", "aggregate")
    ),
    Field("health_counters.remapped_rows_correctable", column("remapped_rows.correctable")),
    Field("health_counters.remapped_rows_uncorrectable", column("remapped_rows.uncorrectable")),
    Field("health_counters.remap_pending", column("remapped_rows.pending", parse=flag)),
    Field("health_counters.remap_failure", column("remapped_rows.failure", parse=flag)),
    Field(
        "health_counters.remap_banks_exhausted",
        column(
            "Remapped Rows/Bank Remap Availability Histogram/None", "remapped_rows.histogram.none"
        ),
    ),
    Field("health_counters.retired_pages_sbe", column("retired_pages.single_bit_ecc.count")),
    Field("health_counters.retired_pages_dbe", column("retired_pages.double_bit.count")),
    Field("health_counters.retired_pages_pending", column("retired_pages.pending", parse=flag)),
    Field(
        "health_counters.memory_unrepairable", column("ECC Errors/Unrepairable Memory", parse=flag)
    ),
    Field(
        "health_counters.sram_threshold_exceeded",
        column("ECC Errors/Aggregate/SRAM Threshold Exceeded", parse=flag),
    ),
    Field("health_counters.repair_pending", repair_pending),
    Field(
        "health_counters.inforom_corrupt",
        column("inforom.checksum_validation", parse=lambda text: text.lower() != "valid"),
    ),
    Field("health_counters.pcie_replay_counter", column("PCI/Replays Since Reset")),
    Field("health_counters.pcie_correctable_errors", column("CORRECTABLE_ERRORS")),
    Field("health_counters.pcie_nonfatal_errors", column("NON_FATAL_ERROR")),
    Field("health_counters.pcie_fatal_errors", column("FATAL_ERROR")),
    Field("health_counters.recovery_action", column("gpu_recovery_action", parse=recovery_action)),
    Field("health_counters.fabric_state", fabric_state),
    Field("health_counters.fabric_health", their_fabric_health, ours=our_fabric_health),
    Field("health_counters.violation_power_ns", POWER_CAP_TIME, 1e9),
    Field("health_counters.violation_thermal_ns", THERMAL_TIME, 1e9),
]

DEVICE_FIELDS = IDENTITY_FIELDS + SAMPLE_FIELDS + HEALTH_FIELDS

# The names for --query-gpu are the only keys in lower case.
QUERY_NAMES = sorted(
    {
        key
        for field in DEVICE_FIELDS
        if isinstance(field.theirs, Column)
        for key in field.theirs.keys
        if key.islower()
    }
)
