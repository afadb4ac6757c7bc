/* The state of the fake NVIDIA driver, which nvml.c and cuda.c share. It is in the file that FAKE_NVML names.
 *
 * Each line is "GPU KEY A B", and of lines with one key the last counts. GPU -1 means every GPU.
 * "GPU mig N" splits a GPU into N instances, which are the devices from 16 + 8 * GPU on.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { FIRST_MIG = 16, DEVICES = 160, MOST_LINES = 4096, CLIENTS = 64 };

static struct line { int gpu; char key[64]; long long a; u64 b; } lines[MOST_LINES];
static int line_count, devices[DEVICES];

static void load(void) {
    static off_t loaded;
    struct stat now;
    if (!getenv("FAKE_NVML") || stat(getenv("FAKE_NVML"), &now) || now.st_size == loaded) return; /* it is only ever appended to */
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

static int is_instance(const int *device) { return device - devices >= FIRST_MIG; }

/* Each CUDA process has a row of bytes by device, and locks the byte of that number for as long as it lives. */
static u64 (*clients)[DEVICES];
static int clients_file = -1;

static int open_clients(void) {
    if (clients || !getenv("FAKE_NVML")) return clients != NULL;
    char path[4096];
    snprintf(path, sizeof path, "%s-clients", getenv("FAKE_NVML"));
    clients_file = open(path, O_RDWR | O_CLOEXEC); /* never closed, which would drop this process's lock */
    if (clients_file >= 0)
        clients = mmap(0, CLIENTS * sizeof *clients, PROT_READ | PROT_WRITE, MAP_SHARED, clients_file, 0);
    return clients != NULL;
}

/* Gives -1 for a free row. As from a current driver, the pid is the caller's for it, or 0 outside its namespace. */
static int pid_of_client(int row) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = row, .l_len = 1};
    return fcntl(clients_file, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK ? -1 : lock.l_pid;
}

static u64 total_of(const int *device) { return value(device, "total_mib", is_instance(device) ? 10240 : 81920) << 20; }
static u64 reserved_of(const int *device) { return value(device, "reserved_mib", 0) << 20; }

static u64 used_of(const int *device) {
    u64 used = value(device, "used_mib", 0) << 20;
    for (int row = 0; row < CLIENTS && open_clients(); row++)
        if (clients[row][device - devices] && pid_of_client(row) >= 0) used += clients[row][device - devices];
    return used;
}
