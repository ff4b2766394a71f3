"""A program that puts one kind of load on a GPU, until its standard input is closed.

It needs no toolkit: it calls the driver's libcuda, which compiles the kernels from PTX. It prints
`ready` once the load runs. After an upload or a download it prints the bytes per second.
"""

import ctypes
import select
import sys
import time
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

# This is far more than any GPU's cache, so that a copy has to use the memory.
BUFFER_BYTES = 512 << 20
ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
ERROR_ILLEGAL_ADDRESS = 700
# A launch this long hides the gaps between launches, and stays far below a display's watchdog.
MIN_LAUNCH_S = 0.02

KERNEL = """
.version 6.5
.target {target}
.address_size 64
.visible .entry {name}(.param .u64 output, .param .u32 rounds)
{{
    .reg .{type} a<16>, x;
    .reg .b32 pair;
    .reg .u32 left;
    .reg .u64 address;
    .reg .pred again;
    ld.param.u64 address, [output];
    ld.param.u32 left, [rounds];
    ld.global.b32 pair, [address];
    ld.global.{type} x, [address];
    {loads}
repeat:
    {body}
    sub.u32 left, left, 1;
    setp.ne.u32 again, left, 0;
    @again bra repeat;
    {stores}
    ret;
}}
"""


def kernel_source(name: str) -> str:
    """Returns a loop of one instruction.

    Its inputs come from memory and its results go there, so that the compiler can remove nothing.
    It works on many independent registers, so that no instruction waits for the previous one.
    """
    type = {"fp64": "f64", "fp16": "b32"}.get(name, "f32")
    if name == "tensor":
        sums = [f"{{a{i}, a{i + 1}, a{i + 2}, a{i + 3}}}" for i in range(0, 16, 4)]
        operation = "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
        body = [f"{operation} {it}, {{pair, pair}}, {{pair}}, {it};" for it in sums]
    else:
        operation = "fma.rn.f16x2" if name == "fp16" else f"fma.rn.{type}"
        body = [f"{operation} a{i}, a{i}, x, x;" for i in range(16)]
    return KERNEL.format(
        name=name,
        target="sm_75" if name == "tensor" else "sm_60",
        type=type,
        loads="\n".join(f"ld.global.{type} a{i}, [address+{8 + 8 * i}];" for i in range(16)),
        body="\n".join(body * 8),
        stores="\n".join(f"st.global.{type} [address+{256 + 8 * i}], a{i};" for i in range(16)),
    )


class CudaError(Exception):
    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"{function} returned CUDA error {code}")
        self.code = code


class Cuda:
    """A context on the first visible device, with two buffers."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        device, count, context = c_int(), c_int(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), 0)
        self.call("cuDeviceGetAttribute", byref(count), ATTRIBUTE_MULTIPROCESSOR_COUNT, device)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.multiprocessors = count.value
        self.buffers = [c_uint64(), c_uint64()]
        for buffer in self.buffers:
            self.call("cuMemAlloc_v2", byref(buffer), c_size_t(BUFFER_BYTES))
            self.call("cuMemsetD8_v2", buffer, 0x3B, c_size_t(BUFFER_BYTES))

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            raise CudaError(function, code)

    def compile(self, name: str) -> c_void_p:
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), c_char_p(kernel_source(name).encode()))
        self.call("cuModuleGetFunction", byref(function), module, c_char_p(name.encode()))
        return function

    def launch(
        self, kernel: c_void_p, blocks: int, threads: int, address: int, rounds: int
    ) -> None:
        arguments = [c_uint64(address), c_uint32(rounds)]
        pointers = (c_void_p * 2)(*map(ctypes.addressof, arguments))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, pointers, None)
        self.call("cuCtxSynchronize")


def prepare_kernel(cuda: Cuda, name: str) -> Callable[[], None]:
    kernel, rounds = cuda.compile(name), 1
    blocks, threads = (1, 32) if name == "one_warp" else (8 * cuda.multiprocessors, 256)

    def launch() -> None:
        cuda.launch(kernel, blocks, threads, cuda.buffers[0].value, rounds)

    def time_launch() -> float:
        started = time.monotonic()
        launch()
        return time.monotonic() - started

    # The faster of two launches counts, because one can be slow for reasons of the host.
    while rounds < 1 << 24 and min(time_launch(), time_launch()) < MIN_LAUNCH_S:
        rounds *= 2
    return launch


def prepare_copy(cuda: Cuda, name: str) -> Callable[[], None]:
    host, (first, second) = c_void_p(), cuda.buffers
    if name != "memory":
        cuda.call("cuMemAllocHost_v2", byref(host), c_size_t(BUFFER_BYTES))
    function, destination, source = {
        "memory": ("cuMemcpyDtoD_v2", first, second),
        "upload": ("cuMemcpyHtoD_v2", first, host),
        "download": ("cuMemcpyDtoH_v2", host, first),
    }[name]

    def copy() -> None:
        # A copy within the device takes under a millisecond, so several are queued at once.
        for _ in range(16 if name == "memory" else 1):
            cuda.call(function, destination, source, c_size_t(BUFFER_BYTES))
        cuda.call("cuCtxSynchronize")

    return copy


def use_bad_address(cuda: Cuda) -> None:
    """Reads through a null pointer. That ends this context and leaves the GPU as it was."""
    try:
        cuda.launch(cuda.compile("fault"), blocks=1, threads=32, address=0, rounds=1)
    except CudaError as error:
        if error.code == ERROR_ILLEGAL_ADDRESS:
            return
        raise
    sys.exit("The kernel did not fault.")


def run(name: str) -> None:
    cuda = Cuda()
    if name == "fault":
        use_bad_address(cuda)
    if name in ("idle", "fault"):
        print("ready", flush=True)
        sys.stdin.read()
        return
    prepare = prepare_copy if name in ("memory", "upload", "download") else prepare_kernel
    work = prepare(cuda, name)
    work()
    print("ready", flush=True)
    started, repeats = time.monotonic(), 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        work()
        repeats += 1
    if name in ("upload", "download"):
        print(repeats * BUFFER_BYTES / (time.monotonic() - started))


if __name__ == "__main__":
    try:
        run(sys.argv[1])
    except (CudaError, OSError) as error:
        sys.exit(str(error))
