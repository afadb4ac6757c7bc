/* A stand-in for the CUDA runtime and driver. It hands out the fake driver's memory, and its kernels do nothing.
 *
 * cuda.py adds every other function that PyTorch imports, as one that succeeds.
 */
#include "driver.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <pthread.h>

#define ADDRESS_SPACE (1ull << 44)
enum { PAGE = 2 << 20, MOST_BLOCKS = 1 << 18, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *space;
static u64 space_used, *own;
static struct block { void *at; u64 size; int device; } blocks[MOST_BLOCKS]; /* the device is -1 for pinned memory */
static int block_count, visible[DEVICES], visible_count = -1;
static __thread int current;
static __thread cudaError_t last_error;

static cudaError_t fail(int error) { return last_error = error; }

/* As in CUDA, the variable is read once, and its list ends at the first word that names nothing. */
static int count_visible(void) {
    if (visible_count >= 0) return visible_count;
    load();
    int count = 0, gpus = value(NULL, "count", 1);
    const char *word = getenv("CUDA_VISIBLE_DEVICES");
    for (; !word && count < gpus; count++) visible[count] = count;
    for (char *end; word && *word; word = strchr(word, ',') ? strchr(word, ',') + 1 : NULL) {
        int is_uuid = !strncmp(word, "GPU-", 4) || !strncmp(word, "MIG-", 4);
        long device = is_uuid ? strtol(word + 4, &end, 16) : strtol(word, &end, 10);
        if (end == word || device < 0 || (device >= gpus && *word != 'M')) break;
        visible[count++] = device;
    }
    return visible_count = count;
}

/* A process's first use of a device makes its context there, which takes memory too. */
static u64 *usage_of(int device) {
    for (int row = 0; !own && open_clients() && row < CLIENTS; row++)
        if (!fcntl(clients_file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = row, .l_len = 1}))
            own = memset(clients[row], 0, sizeof *clients);
    if (!own) abort();
    load();
    if (!own[device]) own[device] = value(devices + device, "context_mib", 300) << 20;
    return &own[device];
}

static u64 free_on(int device) {
    usage_of(device);
    u64 taken = used_of(devices + device) + reserved_of(devices + device), total = total_of(devices + device);
    return taken < total ? total - taken : 0;
}

static void *reserve(u64 size) {
    if (!space) space = mmap(0, ADDRESS_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return space + __atomic_fetch_add(&space_used, (size + PAGE - 1) / PAGE * PAGE, __ATOMIC_RELAXED);
}

static int is_on_device(const void *at) { return space && (u64)((const char *)at - space) < ADDRESS_SPACE; }

static void *take(u64 size, int device) {
    pthread_mutex_lock(&lock);
    size = (size + PAGE - 1) / PAGE * PAGE;
    void *at = NULL;
    if (device < 0) at = mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    else if (size <= free_on(device)) at = reserve(size), *usage_of(device) += size;
    if (at) blocks[block_count++] = (struct block){at, size, device};
    pthread_mutex_unlock(&lock);
    return at;
}

static int give_back(void *at) {
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        if (block->at != at) continue;
        if (block->device < 0) munmap(at, block->size);
        else own[block->device] -= block->size;
        *block = blocks[--block_count];
        break;
    }
    pthread_mutex_unlock(&lock);
    return 0;
}

static int device_now(void) { return count_visible(), visible[current]; }

cudaError_t cudaMalloc(void **at, size_t size) { return (*at = take(size, device_now())) ? 0 : fail(OUT_OF_MEMORY); }
cudaError_t cudaMallocAsync(void **at, size_t size, cudaStream_t stream) { return cudaMalloc(at, size); }
cudaError_t cudaHostAlloc(void **at, size_t size, unsigned flags) { return *at = take(size, -1), 0; }
cudaError_t cudaFree(void *at) { return give_back(at); }
cudaError_t cudaFreeAsync(void *at, cudaStream_t stream) { return give_back(at); }
cudaError_t cudaFreeHost(void *at) { return give_back(at); }

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    pthread_mutex_lock(&lock);
    *free = free_on(device_now());
    *total = total_of(devices + device_now()) - reserved_of(devices + device_now());
    pthread_mutex_unlock(&lock);
    return 0;
}

/* Expandable segments reserve addresses, and map pages there as they are needed. */
int cuMemAddressReserve(void **at, size_t size) { return *at = reserve(size), 0; }
int cuMemCreate(void **handle, size_t size) { return (*handle = take(size, device_now())) ? 0 : OUT_OF_MEMORY; }
int cuMemRelease(void *handle) { return give_back(handle); }

/* Whatever is read from a GPU is 0. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    if (!is_on_device(to)) is_on_device(from) ? memset(to, 0, size) : memmove(to, from, size);
    return 0;
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *at) {
    *out = (struct cudaPointerAttributes){.type = is_on_device(at) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
    return 0;
}

cudaError_t cudaGetLastError(void) { cudaError_t error = last_error; last_error = 0; return error; }
const char *cudaGetErrorString(cudaError_t error) { return error == OUT_OF_MEMORY ? "out of memory" : "simulated error"; }
const char *cudaGetErrorName(cudaError_t error) { return "cudaErrorSimulated"; }
cudaError_t cudaGetDeviceCount(int *count) { return (*count = count_visible()) ? 0 : fail(NO_DEVICE); }
cudaError_t cudaGetDevice(int *device) { return *device = current, 0; }
cudaError_t cudaSetDevice(int device) { return device < count_visible() ? current = device, 0 : fail(INVALID_DEVICE); }
cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDART_VERSION, 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, 0; }

int cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
    if (device >= count_visible()) return INVALID_DEVICE;
    memset(uuid, 0, 16);
    uuid[3] = visible[device];
    uuid[15] = 1;
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    if (device >= count_visible()) return fail(INVALID_DEVICE);
    int *gpu = devices + visible[device];
    *out = (struct cudaDeviceProp){
        .name = "Fake H100", .major = 8, .totalGlobalMem = total_of(gpu) - reserved_of(gpu), .warpSize = 32,
        .pciBusID = 1 + (is_instance(gpu) ? (visible[device] - FIRST_MIG) / 8 : visible[device]),
        .multiProcessorCount = 108, .maxBlocksPerMultiProcessor = 32, .l2CacheSize = 40 << 20,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {0x7fffffff, 65535, 65535}, .regsPerBlock = 1 << 16, .regsPerMultiprocessor = 1 << 16,
        .sharedMemPerBlock = 48 << 10, .sharedMemPerBlockOptin = 163 << 10, .sharedMemPerMultiprocessor = 164 << 10};
    return cuDeviceGetUuid_v2((unsigned char *)&out->uuid, device);
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr which, int device) {
    *out = which == cudaDevAttrComputeCapabilityMajor ? 8 : which == cudaDevAttrComputeCapabilityMinor ? 0 : 108;
    return 0;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *kernel) {
    *out = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
    return 0;
}

static int succeed(void) { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version, u64 flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    *out = dlsym(RTLD_DEFAULT, name) ?: succeed;
    if (result) *result = cudaDriverEntryPointSuccess;
    return 0;
}

/* These are named to the assembler, since their declarations differ between versions of CUDA. */
#define DEFINE(name, parameters, body) int own_##name parameters __asm__(#name); int own_##name parameters { body; return 0; }
static u64 handles;
#define MAKES_HANDLE(name) DEFINE(name, (u64 *out), *out = __atomic_add_fetch(&handles, 64, __ATOMIC_RELAXED))

MAKES_HANDLE(cudaStreamCreateWithPriority)
MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
DEFINE(cuCtxGetCurrent, (u64 *context), *context = 8)
DEFINE(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *is_active), *flags = 0; *is_active = 1)
DEFINE(cuDeviceGetAttribute, (int *out), *out = 0)
DEFINE(cudaDeviceCanAccessPeer, (int *can), *can = 0)
DEFINE(cudaDeviceGetStreamPriorityRange, (int *least, int *greatest), *least = 0; *greatest = -5)
DEFINE(cudaStreamIsCapturing, (void *stream, int *status), *status = 0)
DEFINE(cudaStreamGetCaptureInfo, (void *stream, int *status), *status = 0)
DEFINE(cudaStreamGetCaptureInfo_v2, (void *stream, int *status), *status = 0)
DEFINE(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, (int *blocks), *blocks = 2)
DEFINE(cublasLtMatmulAlgoGetHeuristic,
       (void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference, int wanted, void *results, int *found),
       *found = 1)

void **__cudaRegisterFatBinary(void *code) { static void *module; return &module; }
