// Stands in for the calls of libcuda that scripts/hardware_check/cuda_load.py makes. It computes
// nothing. It runs simulate-load, which must be on the PATH, whenever the kind of work changes.

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NO_DEVICE = 100, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700 };

static char load[32];
static int has_faulted;
static struct timespec busy_until;

static void set_load(const char *name) {
    if (strcmp(load, name) == 0) return;
    snprintf(load, sizeof load, "%s", name);
    char command[80];
    snprintf(command, sizeof command, "simulate-load %s %d", name, getpid());
    if (system(command) != 0) abort();
    clock_gettime(CLOCK_MONOTONIC, &busy_until);
}

// Work ends at absolute times, so that its mean rate does not depend on how busy the machine is.
static int work(const char *name, long nanoseconds) {
    set_load(name);
    busy_until.tv_nsec += nanoseconds;
    busy_until.tv_sec += busy_until.tv_nsec / 1000000000;
    busy_until.tv_nsec %= 1000000000;
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &busy_until, NULL);
    return SUCCESS;
}

// A copy runs at 10 GiB a second.
static int copy(const char *name, size_t bytes) { return work(name, bytes * 1e8 / (1 << 30)); }

__attribute__((destructor)) static void unload(void) {
    if (load[0]) set_load("none");
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible || (strncmp(visible, "GPU-", 4) && strncmp(visible, "MIG-", 4))) return NO_DEVICE;
    // In a container, xpulse accepts a PID only if that process has the device open.
    if (open("/dev/nvidiactl", O_RDONLY) < 0 || open("/dev/nvidia0", O_RDONLY) < 0) return NO_DEVICE;
    set_load("idle");
    return SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = 132;
    return attribute == 16 ? SUCCESS : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = load;
    return SUCCESS;
}

int cuCtxSetCurrent(void *context) { return context == load ? SUCCESS : INVALID_VALUE; }

int cuCtxSynchronize(void) { return has_faulted ? ILLEGAL_ADDRESS : SUCCESS; }

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    *address = 0x7f0000000000;
    return SUCCESS;
}

int cuMemAllocHost_v2(void **address, size_t bytes) {
    *address = load;
    return SUCCESS;
}

int cuMemsetD8_v2(uint64_t address, unsigned char value, size_t bytes) { return SUCCESS; }

int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) { return work("memory", 1000000); }

int cuMemcpyHtoD_v2(uint64_t to, void *from, size_t bytes) {
    return from == load ? copy("upload", bytes) : INVALID_VALUE;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
    return to == load ? copy("download", bytes) : INVALID_VALUE;
}

int cuModuleLoadData(char **module, const char *source) {
    *module = strdup(source);
    return SUCCESS;
}

int cuModuleGetFunction(char **function, const char *module, const char *name) {
    *function = strdup(name);
    return strstr(module, name) ? SUCCESS : NOT_FOUND;
}

int cuLaunchKernel(const char *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **arguments, void **extra) {
    has_faulted = *(uint64_t *)arguments[0] == 0;
    return work(function, 50000000);
}
