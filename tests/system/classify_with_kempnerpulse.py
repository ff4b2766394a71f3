"""Prints what KempnerPulse makes of rows of SM, tensor, DRAM, engine, FP64 and MiB/s."""

import json
import sys
import types

from kempnerpulse.compute import PRESETS, classify, real_util

NAMES = [
    "gpu_streaming_multiprocessor_active_cycle_fraction",
    "gpu_tensor_core_pipe_active_cycle_fraction",
    "gpu_dram_controller_active_cycle_fraction",
    "gpu_graphics_compute_engine_active_cycle_fraction",
    "gpu_cuda_core_floating_point_64bit_pipe_active_cycle_fraction",
]
answers = []
for *percents, mebibytes in json.loads(sys.argv[2]):
    values = {name: percent / 100 for name, percent in zip(NAMES, percents, strict=True)}
    record = types.SimpleNamespace(
        **values,
        # Where the two differ on purpose: xpulse does not take this for I/O.
        gpu_memory_copy_engine_busy_time_fraction=0,
        gpu_pcie_receive_throughput_bytes_per_second=mebibytes * 2**20,
        gpu_pcie_transmit_throughput_bytes_per_second=0,
    )
    real = real_util(record, PRESETS[sys.argv[1]])
    found = classify(record, real)
    answers.append([real, found.name])
print(json.dumps(answers))
