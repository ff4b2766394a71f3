"""What every step needs."""

from dataclasses import dataclass

from .nvidia_smi import Gpu, NvidiaSmi
from .report import Report
from .runner import Runner
from .xpulse import Xpulse


@dataclass(frozen=True)
class Context:
    runner: Runner
    report: Report
    xpulse: Xpulse
    smi: NvidiaSmi
    gpus: list[Gpu]
    # The GPU on which the loads run.
    target: Gpu
    # How long each measurement lasts.
    seconds: float
