/* A stand-in for libnvidia-ml.so.1, driven by the file that FAKE_NVML names.
 *
 * Each line is "GPU KEY A B", and of lines with one key the last counts. GPU -1 means every GPU.
 * "GPU mig N" splits a GPU into N instances, which are the devices from 16 + 8 * GPU on.
 * A function's name as the key sets its return code; a code of -1 makes it hang.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, TOO_SMALL = 7, NOT_FOUND = 6, TIMEOUT = 10, FIRST_MIG = 16, MOST_LINES = 4096 };

static struct line { int gpu; char key[64]; long long a; u64 b; } lines[MOST_LINES];
static int line_count, devices[160];

static void load(void) {
    static off_t loaded;
    struct stat now;
    if (stat(getenv("FAKE_NVML"), &now) || now.st_size == loaded) return; /* it is only ever appended to */
    loaded = now.st_size;
    FILE *file = fopen(getenv("FAKE_NVML"), "r");
    if (!file) return;
    struct line *next = lines;
    while (next < lines + MOST_LINES && fscanf(file, "%d %63s %lld %llu", &next->gpu, next->key, &next->a, &next->b) == 4)
        next++;
    line_count = next - lines;
    fclose(file);
}

static int is_about(const struct line *line, const int *device, const char *key) {
    return (line->gpu == -1 || (device && line->gpu == device - devices)) && !strcmp(line->key, key);
}

/* A, plus a random amount below B. */
static long long value(const int *device, const char *key, long long otherwise) {
    for (int i = line_count - 1; i >= 0; i--)
        if (is_about(&lines[i], device, key)) return lines[i].a + (lines[i].b ? random() % lines[i].b : 0);
    return otherwise;
}

static int outcome(const int *device, const char *function) {
    load();
    while (value(device, function, OK) == -1) {
        usleep(50000);
        load();
    }
    return value(device, function, OK);
}

#define ENTER(device) do { int code = outcome(device, __func__); if (code) return code; } while (0)
#define READS(name, type, key, otherwise) \
    int name(int *device, type *out) { ENTER(device); *out = value(device, key, otherwise); return OK; }
#define READS_OF_KIND(name, key, otherwise) \
    int name(int *device, int kind, unsigned *out) { ENTER(device); *out = value(device, key, otherwise); return OK; }

READS(nvmlDeviceGetPowerUsage, unsigned, "power", 70000)
READS(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit", 700000)
READS(nvmlDeviceGetCurrentClocksEventReasons, u64, "reasons", 0)
READS(nvmlDeviceGetCurrentClocksThrottleReasons, u64, "reasons", 0)
READS(nvmlDeviceGetComputeMode, unsigned, "compute_mode", 0)
READS(nvmlDeviceGetRetiredPagesPendingStatus, unsigned, "retirement_pending", 0)
READS(nvmlDeviceGetMaxMigDeviceCount, unsigned, "mig_slots", 7)
READS(nvmlDeviceGetGpuInstanceId, unsigned, "gpu_instance", (device - devices) % 8 + 1)
READS(nvmlDeviceGetComputeInstanceId, unsigned, "compute_instance", 0)
READS_OF_KIND(nvmlDeviceGetTemperature, "temperature", 35)
READS_OF_KIND(nvmlDeviceGetClockInfo, "clock", 1980)
READS_OF_KIND(nvmlDeviceGetMaxClockInfo, "clock_max", 1980)

const char *nvmlErrorString(int code) { return "fake error"; }
int nvmlInitWithFlags(unsigned flags) { ENTER(NULL); return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { ENTER(NULL); *count = value(NULL, "count", 1); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) { ENTER(devices + index); *device = devices + index; return OK; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { ENTER(NULL); snprintf(version, size, "570.86.15"); return OK; }
int nvmlDeviceGetCudaComputeCapability(int *device, int *major, int *minor) { ENTER(device); *major = 9; *minor = 0; return OK; }
int nvmlDeviceGetMigMode(int *device, unsigned *now, unsigned *next) { ENTER(device); *now = *next = value(device, "mig", 0) > 0; return OK; }

int nvmlDeviceGetName(int *device, char *name, unsigned size) {
    ENTER(device);
    snprintf(name, size, "Fake H%lld%s", value(device, "model", 100), device - devices < FIRST_MIG ? "" : " MIG 1g.10gb");
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(int *device, unsigned slot, int **instance) {
    ENTER(device);
    *instance = devices + FIRST_MIG + 8 * (device - devices) + slot;
    return slot < value(device, "mig", 0) ? OK : NOT_FOUND;
}

int nvmlDeviceGetPciInfo_v3(int *device, struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } *place) {
    ENTER(device);
    snprintf(place->bus_id, 32, "00000000:%02X:00.0", (int)(device - devices) + 1);
    return OK;
}

int nvmlDeviceGetTotalEccErrors(int *device, int is_uncorrected, int is_lifelong, u64 *count) {
    ENTER(device);
    *count = value(device, !is_uncorrected ? "corrected_ecc" : is_lifelong ? "lifelong_ecc" : "uncorrected_ecc", 0);
    return OK;
}

int nvmlDeviceGetRemappedRows(int *device, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    ENTER(device);
    *corrected = *uncorrected = value(device, "remapped_rows", 0);
    *pending = value(device, "remap_pending", 0);
    *failed = value(device, "remap_failed", 0);
    return OK;
}

int nvmlDeviceGetUUID(int *device, char *uuid, unsigned size) {
    ENTER(device);
    snprintf(uuid, size, "%s-%08x-0000-0000-0000-000000000000", device - devices < FIRST_MIG ? "GPU" : "MIG", (int)(device - devices));
    return OK;
}

int nvmlDeviceGetUtilizationRates(int *device, unsigned rates[2]) {
    ENTER(device);
    rates[0] = value(device, "utilization", 0);
    rates[1] = value(device, "memory_utilization", 0);
    return OK;
}

int nvmlDeviceGetMemoryInfo(int *device, struct { u64 total, free, used; } *memory) {
    ENTER(device);
    memory->total = value(device, "total_mib", device - devices < FIRST_MIG ? 81920 : 10240) << 20;
    memory->used = (value(device, "used_mib", 0) + value(device, "reserved_mib", 0)) << 20;
    memory->free = memory->total - memory->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(int *device, struct { unsigned version; u64 total, reserved, free, used; } *memory) {
    ENTER(device);
    memory->total = value(device, "total_mib", device - devices < FIRST_MIG ? 81920 : 10240) << 20;
    memory->reserved = value(device, "reserved_mib", 0) << 20;
    memory->used = value(device, "used_mib", 0) << 20;
    memory->free = memory->total - memory->reserved - memory->used;
    return OK;
}

struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };

/* "GPU KEY PID BYTES". A later line about a pid replaces an earlier one, and 0 bytes removes it. */
static int list(int *device, const char *key, unsigned *count, struct process *out) {
    unsigned found = 0;
    for (int i = 0; i < line_count; i++) {
        int is_current = is_about(&lines[i], device, key) && lines[i].b;
        for (int later = i + 1; is_current && later < line_count; later++)
            is_current = !(is_about(&lines[later], device, key) && lines[later].a == lines[i].a);
        if (is_current && found++ < *count) out[found - 1] = (struct process){lines[i].a, lines[i].b, -1, -1};
    }
    int code = found > *count ? TOO_SMALL : OK;
    *count = found;
    return code;
}

#define LISTS(name, key) \
    int name(int *device, unsigned *count, struct process *out) { ENTER(device); return list(device, key, count, out); }

LISTS(nvmlDeviceGetComputeRunningProcesses_v3, "process")
LISTS(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps_process")
LISTS(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics_process")

static int next_event_line;

int nvmlEventSetCreate(void **set) { ENTER(NULL); *set = &next_event_line; next_event_line = line_count; return OK; }
int nvmlDeviceRegisterEvents(int *device, u64 types, void *set) { ENTER(device); return OK; }

int nvmlEventSetWait_v2(void *set, struct { int *device; u64 type, data; unsigned instances[2]; } *event, unsigned ms) {
    ENTER(NULL);
    while (next_event_line < line_count) {
        struct line *line = &lines[next_event_line++];
        if (!strcmp(line->key, "xid")) {
            event->device = devices + line->gpu;
            event->type = 8;
            event->data = line->a;
            return OK;
        }
    }
    return TIMEOUT;
}
