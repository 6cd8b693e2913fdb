/* A stand-in for libnvidia-ml. Each call reads the file that FAKE_NVML names, whose lines are
 *
 *   gpu INDEX UUID NAME TOTAL_MB UNLISTED_MB UTILIZATION THROTTLE_MASK   (a later line replaces an earlier one)
 *   process INDEX PID PID_AS_SHOWN MB                                    (counts while PID is alive)
 *   draws INDEX PID MB                                                   (a graphics process, within UNLISTED_MB)
 *   capability INDEX MAJOR MINOR
 *   driver VERSION CUDA_VERSION
 *   near INDEX CORE                                                      (a core that is close to the GPU)
 *   node NAME                                                            (the rest counts only on this Slurm node)
 *
 * A GPU of 0 MiB uses the host's memory.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, MOST = 64 };
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 bytes; unsigned instance, compute_instance; } Process;
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
typedef struct { char uuid[96], name[96]; u64 total, used, throttle, near[16]; unsigned utilization, count, drawing; int major, minor; Process processes[MOST], graphics[MOST]; } Gpu;

static Gpu gpus[8];
static unsigned gpu_count;
static char driver[96] = "580.0";
static int cuda;

/* A handle is an index plus one. */
static Gpu *load(long handle) {
    memset(gpus, 0, sizeof gpus);
    gpu_count = 0;
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    char line[512], node[96];
    while (file && fgets(line, sizeof line, file)) {
        unsigned index, pid, shown, core;
        u64 mb;
        if (sscanf(line, "gpu %u", &index) == 1) {
            Gpu *gpu = &gpus[index];
            sscanf(line, "gpu %*u %95s %95s %llu %llu %u %llu", gpu->uuid, gpu->name, &gpu->total, &gpu->used, &gpu->utilization, &gpu->throttle);
            if (index >= gpu_count) gpu_count = index + 1;
        } else if (sscanf(line, "draws %u %u %llu", &index, &pid, &mb) == 3) {
            gpus[index].graphics[gpus[index].drawing++] = (Process){pid, mb << 20, ~0u, ~0u};
        } else if (sscanf(line, "capability %u", &index) == 1) {
            sscanf(line, "capability %*u %d %d", &gpus[index].major, &gpus[index].minor);
        } else if (sscanf(line, "driver %95s %d", driver, &cuda) == 2) {
            continue;
        } else if (sscanf(line, "near %u %u", &index, &core) == 2) {
            gpus[index].near[core / 64] |= 1ull << core % 64;
        } else if (sscanf(line, "node %95s", node) == 1) {
            if (!getenv("SLURMD_NODENAME") || strcmp(node, getenv("SLURMD_NODENAME"))) break;
        } else if (sscanf(line, "process %u %u %u %llu", &index, &pid, &shown, &mb) == 4 && kill(pid, 0) == 0 && gpus[index].count < MOST) {
            gpus[index].processes[gpus[index].count++] = (Process){shown, mb << 20, ~0u, ~0u};
        }
    }
    if (file) fclose(file);
    return &gpus[handle - 1];
}

int nvmlInit_v2(void) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { load(1); snprintf(out, size, "%s", driver); return OK; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { load(1); *out = cuda; return cuda ? OK : NOT_SUPPORTED; }
int nvmlDeviceGetCount_v2(unsigned *out) { load(1); *out = gpu_count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *out) { *out = index + 1; return OK; }
int nvmlDeviceGetUUID(long gpu, char *out, unsigned size) { snprintf(out, size, "%s", load(gpu)->uuid); return OK; }
int nvmlDeviceGetName(long gpu, char *out, unsigned size) { snprintf(out, size, "%s", load(gpu)->name); return OK; }
int nvmlDeviceGetCudaComputeCapability(long gpu, int *major, int *minor) { *major = load(gpu)->major ?: 9; *minor = load(gpu)->minor; return OK; }
int nvmlDeviceGetUtilizationRates(long gpu, unsigned out[2]) { out[0] = out[1] = load(gpu)->utilization; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, u64 *out) { *out = load(gpu)->throttle; return OK; }
int nvmlDeviceGetCpuAffinity(long gpu, unsigned words, u64 *out) { memcpy(out, load(gpu)->near, 8 * (words < 16 ? words : 16)); return OK; }

int nvmlDeviceGetHandleByUUID(const char *uuid, long *out) {
    load(1);
    for (*out = 1; *out <= gpu_count; ++*out)
        if (!strcmp(gpus[*out - 1].uuid, uuid)) return OK;
    return NOT_FOUND;
}

int nvmlDeviceGetMemoryInfo_v2(long handle, Memory *out) {
    Gpu *gpu = load(handle);
    if (!gpu->total) return NOT_SUPPORTED;
    u64 used = gpu->used << 20;
    for (unsigned i = 0; i < gpu->count; i++) used += gpu->processes[i].bytes;
    *out = (Memory){out->version, gpu->total << 20, 0, (gpu->total << 20) - used, used};
    return OK;
}

static int list(const Process *processes, unsigned there_are, unsigned *count, Process *out) {
    unsigned room = *count;
    *count = there_are;
    if (room < there_are) return TOO_SMALL;
    if (there_are) memcpy(out, processes, there_are * sizeof *out);
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *count, Process *out) {
    Gpu *gpu = load(handle);
    return list(gpu->processes, gpu->count, count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *count, Process *out) {
    Gpu *gpu = load(handle);
    return list(gpu->graphics, gpu->drawing, count, out);
}

/* A steady 200 W. */
int nvmlDeviceGetTotalEnergyConsumption(long gpu, u64 *millijoules) {
    struct timespec now;
    (void)gpu;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = 200 * (now.tv_sec * 1000ull + now.tv_nsec / 1000000);
    return OK;
}
