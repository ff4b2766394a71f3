"""Checks xpulse on real NVIDIA GPUs, against nvidia-smi and under known loads.

Run it on a healthy machine whose GPUs are otherwise idle. It changes no device setting, saves all
raw output, and exits with 1 if a check fails. docs/testing.md describes the steps.
"""

import argparse
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .activity import check_activity
from .context import Context
from .cost import measure_cost
from .energy import check_energy
from .events import check_events, check_xid
from .load import running_load
from .names import check_names, check_names_in_container
from .nvidia_smi import NvidiaSmi
from .raw_output import save_raw_output
from .readings import compare_readings
from .recording import record
from .report import CheckError, Report, Result, Status
from .runner import Runner
from .verdicts import check_verdicts
from .xpulse import Xpulse


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Context], Iterable[Result]]
    needs_load: bool = False


def check_under_load(context: Context) -> Iterator[Result]:
    with running_load(context, "fp32"):
        yield from compare_readings(context)
        yield from check_verdicts(context)
        yield from save_raw_output(context)


def print_cost(context: Context) -> list[Result]:
    for line in measure_cost(context):
        context.report.print(f"{'':7} cost: {line}")
    return []


STEPS = [
    Step("raw", save_raw_output),
    Step("readings", compare_readings),
    Step("verdicts", check_verdicts),
    Step("loaded", check_under_load, needs_load=True),
    Step("energy", check_energy, needs_load=True),
    Step("names", check_names, needs_load=True),
    Step("container", check_names_in_container, needs_load=True),
    Step("events", check_events, needs_load=True),
    Step("activity", check_activity, needs_load=True),
    Step("cost", print_cost),
    Step("xid", check_xid, needs_load=True),
]


def step_names(text: str) -> list[str]:
    names, known = text.split(","), [step.name for step in STEPS]
    if not set(names) <= set(known):
        raise argparse.ArgumentTypeError(f"the steps are {', '.join(known)}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hardware-check", description=__doc__)
    add = parser.add_argument
    release = Path(__file__).resolve().parents[2] / "target/release/xpulse"
    add("--xpulse", default=str(release), metavar="FILE", help="the binary to check")
    add("--output", type=Path, metavar="DIR", help="an empty or new folder for the raw output")
    add("--gpu", type=int, metavar="INDEX", help="the GPU to load (default: the first)")
    add("--only", type=step_names, metavar="STEPS", help="run these steps, separated by commas")
    add("--no-load", action="store_true", help="leave out the steps that run a program on the GPU")
    add("--xid", action="store_true", help="also crash a small kernel, which logs an Xid")
    add("--seconds", type=float, default=8, help="how long a measurement lasts (default: 8)")
    add("--time-limit", type=float, default=540, metavar="SECONDS", help="(default: 540)")
    add("--record", type=Path, metavar="FILE", help="also save a scrubbed recording")
    arguments = parser.parse_args()
    if arguments.seconds < 1.6:
        parser.error("--seconds must be at least 1.6, because the GPU's counters update slowly")
    return arguments


def choose_steps(arguments: argparse.Namespace) -> list[Step]:
    # Other monitors on the machine may react to an Xid, so it is caused only on request.
    names = arguments.only or [step.name for step in STEPS if step.name != "xid"]
    names += ["xid"] if arguments.xid else []
    steps = [it for it in STEPS if it.name in names and not (it.needs_load and arguments.no_load)]

    def save_recording(context: Context) -> list[Result]:
        if arguments.no_load:
            record(context, arguments.record)
        else:
            with running_load(context, "fp32"):
                record(context, arguments.record)
        return []

    return [*steps, Step("record", save_recording)] if arguments.record else steps


def prepare(arguments: argparse.Namespace) -> Context:
    folder = arguments.output or Path(tempfile.mkdtemp(prefix="hardware-check-"))
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise CheckError(f"{folder} is not empty. Name another folder with --output.")
    runner = Runner(folder, arguments.time_limit)
    smi = NvidiaSmi(runner)
    gpus = smi.list_gpus()
    target = next((gpu for gpu in gpus if arguments.gpu in (None, gpu.index)), None)
    if target is None:
        raise CheckError(f"nvidia-smi lists no GPU {arguments.gpu}.")
    if not shutil.which(arguments.xpulse):
        raise CheckError(f"There is no {arguments.xpulse}. Build it, or name it with --xpulse.")
    xpulse = Xpulse(runner, arguments.xpulse)
    return Context(runner, Report(folder), xpulse, smi, gpus, target, arguments.seconds)


def run_step(context: Context, step: Step) -> None:
    """Time on a real GPU is scarce, so no error in one step may cost the later steps."""
    context.runner.step = step.name
    try:
        for result in step.run(context):
            context.report.add(step.name, result)
    except CheckError as error:
        context.report.add(step.name, Result(Status.FAILED, "stopped", str(error)))
    except Exception:
        context.report.add(step.name, Result(Status.FAILED, "stopped", traceback.format_exc()))


def main() -> int:
    arguments = parse_arguments()
    try:
        context = prepare(arguments)
    except (CheckError, OSError) as error:
        sys.exit(f"hardware-check: {error}")
    for step in choose_steps(arguments):
        run_step(context, step)
    if context.runner.seconds_left():
        # The kernel log now also has whatever the steps caused.
        context.runner.step = "end"
        context.runner.run("dmesg")
    context.report.print_summary()
    return 1 if context.report.failures else 0
