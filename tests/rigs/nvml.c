/* A stand-in for libnvidia-ml.so.1. A function's name as a key sets its return code; a code of -1 makes it hang. */
#include "driver.h"

enum { OK, UNINITIALIZED, INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, TIMEOUT = 10, BAD_VERSION = 25 };

static int inits;

static int outcome(const int *device, const char *function) {
    load();
    while (value(device, function, OK) == -1) {
        usleep(50000);
        load();
    }
    return value(device, function, OK);
}

/* What nvml.h says of MIG: memory and processes belong to an instance, sensors to its GPU, and utilization to neither. */
static int refusal(const int *device, const char *function) {
    if (!inits && !strstr(function, "Init")) return UNINITIALIZED;
    if (!device || strstr(function, "GetHandleBy")) return OK;
    int is_split = !is_instance(device) && value(device, "mig", 0);
    int is_of_memory = strstr(function, "MemoryInfo") || strstr(function, "RunningProcesses");
    if (is_split && is_of_memory && !value(NULL, "privileged", 0)) return NO_PERMISSION;
    if (is_split && (strstr(function, "Utilization") || strstr(function, "RemappedRows"))) return NOT_SUPPORTED;
    int is_of_identity = strstr(function, "UUID") || strstr(function, "Name") || strstr(function, "InstanceId");
    return is_instance(device) && !is_of_memory && !is_of_identity ? INVALID : OK;
}

#define ENTER(device) do { int code = outcome(device, __func__) ?: refusal(device, __func__); if (code) return code; } while (0)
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

/* As the real library does, it keeps a file open for each GPU whose handle was asked for, until it is shut down. */
static int held_open[DEVICES];
static void hold_open(int index) {
    char path[4096];
    snprintf(path, sizeof path, "%s-device%d", getenv("FAKE_NVML"), index);
    if (held_open[index] <= 0) held_open[index] = open(path, O_RDONLY | O_CLOEXEC);
}
int nvmlInitWithFlags(unsigned flags) { ENTER(NULL); inits++; return OK; }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlInit(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) {
    ENTER(NULL);
    for (int index = --inits ? DEVICES : 0; index < DEVICES; held_open[index++] = 0)
        if (held_open[index] > 0) close(held_open[index]);
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) { ENTER(NULL); *count = value(NULL, "count", 1); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **device) {
    ENTER(devices + index);
    *device = devices + index;
    hold_open(index);
    return index < value(NULL, "count", 1) ? OK : INVALID;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, int **device) {
    return nvmlDeviceGetHandleByIndex_v2(strtol(strchr(bus, ':') + 1, NULL, 16) - 1, device);
}
int nvmlDeviceGetNumaNodeId(int *device, unsigned *node) {
    ENTER(device);
    return (*node = value(device, "numa_node", 0)) ? OK : NOT_SUPPORTED;
}
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NOT_SUPPORTED; }
int nvmlDeviceGetGpuFabricInfoV(void) { return NOT_SUPPORTED; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return OK; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    ENTER(NULL);
    snprintf(version, size, "%lld.86.15", value(NULL, "driver", 570));
    return OK;
}
int nvmlDeviceGetCudaComputeCapability(int *device, int *major, int *minor) { ENTER(device); *major = value(device, "major", 9); *minor = 0; return OK; }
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

/* Only the recovery action, which drivers tell from R565 on. */
int nvmlDeviceGetFieldValues(int *device, int count, struct { unsigned id, scope; long long times[2]; int type, code; u64 value; } *field) {
    ENTER(device);
    for (; count--; field++) {
        field->type = 1;
        field->code = field->id == 230 && value(NULL, "driver", 570) >= 565 ? OK : NOT_SUPPORTED;
        field->value = field->code ? 0 : value(device, "recovery_action", 0);
    }
    return OK;
}

int nvmlDeviceGetUUID(int *device, char *uuid, unsigned size) {
    ENTER(device);
    snprintf(uuid, size, "%s-%08x-0000-0000-0000-000000000001", device - devices < FIRST_MIG ? "GPU" : "MIG", (int)(device - devices));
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
    memory->total = total_of(device);
    memory->used = used_of(device) + reserved_of(device);
    memory->free = memory->total - memory->used;
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(int *device, struct { unsigned version; u64 total, reserved, free, used; } *memory) {
    ENTER(device);
    if (memory->version != (sizeof *memory | 2 << 24)) return BAD_VERSION;
    memory->total = total_of(device);
    memory->reserved = reserved_of(device);
    memory->used = used_of(device);
    memory->free = memory->total - memory->reserved - memory->used;
    return OK;
}

struct process { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; };

/* "GPU KEY PID BYTES". A later line about a pid replaces an earlier one, and 0 bytes removes it. */
static int list(int *device, const char *key, unsigned *count, char *out, size_t stride) {
    static struct process all[MOST_LINES + CLIENTS];
    unsigned found = 0;
    for (int i = 0; i < line_count; i++) {
        int is_current = is_about(&lines[i], device, key) && lines[i].b;
        for (int later = i + 1; is_current && later < line_count; later++)
            is_current = !(is_about(&lines[later], device, key) && lines[later].a == lines[i].a);
        if (is_current) all[found++] = (struct process){lines[i].a, lines[i].b, -1, -1};
    }
    for (int row = 0, pid; row < CLIENTS && !strcmp(key, "process") && open_clients(); row++)
        if (clients[row][device - devices] && (pid = pid_of_client(row)) > 0)
            all[found++] = (struct process){pid, clients[row][device - devices], -1, -1};
    int code = found > *count ? TOO_SMALL : OK;
    for (unsigned i = 0; !code && i < found; i++) memcpy(out + i * stride, &all[i], stride < sizeof *all ? stride : sizeof *all);
    *count = found;
    return code;
}

/* Early R535 drivers have a field more in each entry, under the same name. */
#ifdef EARLY_R535
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
enum { STRIDE = sizeof(struct process) + 8 };
#else
enum { STRIDE = sizeof(struct process) };
#endif

#define LISTS(name, key, stride) \
    int name(int *device, unsigned *count, char *out) { ENTER(device); return list(device, key, count, out, stride); }

LISTS(nvmlDeviceGetComputeRunningProcesses, "process", 16)
LISTS(nvmlDeviceGetComputeRunningProcesses_v3, "process", STRIDE)
LISTS(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps_process", STRIDE)
LISTS(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics_process", STRIDE)

static int next_event_line;

int nvmlEventSetCreate(void **set) { ENTER(NULL); *set = &next_event_line; next_event_line = line_count; return OK; }
int nvmlEventSetFree(void *set) { ENTER(NULL); return OK; }
int nvmlDeviceRegisterEvents(int *device, u64 types, void *set) { ENTER(device); return OK; }

int nvmlEventSetWait_v2(void *set, struct { int *device; u64 type, data; unsigned instances[2]; } *event, unsigned ms) {
    ENTER(NULL);
    while (next_event_line < line_count) {
        struct line *line = &lines[next_event_line++];
        if (!strcmp(line->key, "xid")) {
            int slot = line->gpu - FIRST_MIG; /* an instance's event comes from its GPU */
            event->device = devices + (slot < 0 ? line->gpu : slot / 8);
            event->instances[0] = event->instances[1] = slot < 0 ? -1 : slot % 8 + 1;
            event->type = 8;
            event->data = line->a;
            return OK;
        }
    }
    return TIMEOUT;
}
