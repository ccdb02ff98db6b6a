/* A stand-in for libnvidia-ml.so.1 that knows two L40S cards, 0000:41:00.0 and 0000:c1:00.0.
 * Files in the directory CONTROL steer it. With OLD it has only an early driver's symbols. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, GPU_IS_LOST = 15 };
enum { XID_EVENT = 8 };

typedef struct { const char *bus_id, *uuid, *lock; int fd, watched; } card;
typedef struct { unsigned long long total, free, used; } memory;
typedef struct { card *device; unsigned long long type, data; unsigned gpu_instance, compute_instance; } event;

static card cards[] = {
	{"00000000:41:00.0", "GPU-41414141-0000-0000-0000-000000000000", CONTROL "/open-41"},
	{"00000000:C1:00.0", "GPU-c1c1c1c1-0000-0000-0000-000000000000", CONTROL "/open-c1"},
};
static int initialized;

static int told(const char *file) { return access(file, F_OK) == 0; }

static int init(void) {
	while (told(CONTROL "/slow")) usleep(10000);
	if (told(CONTROL "/not-loaded")) return DRIVER_NOT_LOADED;
	initialized = 1;
	return SUCCESS;
}

/* An open card holds a lock, which the tests can see. */
static int open_card(const char *bus_id, card **device) {
	if (!initialized) return UNINITIALIZED;
	for (card *c = cards; c < cards + 2; c++) {
		if (strcmp(c->bus_id, bus_id) != 0) continue;
		if (c == cards && told(CONTROL "/lost-41")) return GPU_IS_LOST;
		if (!c->fd) flock(c->fd = open(c->lock, O_CREAT | O_RDONLY, 0600), LOCK_SH);
		*device = c;
		return SUCCESS;
	}
	return NOT_FOUND;
}

int nvmlShutdown(void) {
	for (card *c = cards; c < cards + 2; c++) {
		if (c->fd) close(c->fd);
		c->fd = c->watched = 0;
	}
	initialized = 0;
	return SUCCESS;
}

int nvmlDeviceGetName(card *device, char *name, unsigned size) {
	if (told(CONTROL "/hang")) {
		close(open(CONTROL "/hanging", O_CREAT | O_RDONLY, 0600));
		for (;;) pause();
	}
	if (told(CONTROL "/crash")) raise(SIGKILL);
	snprintf(name, size, "NVIDIA L40S by NVML");
	return SUCCESS;
}

#ifdef OLD
int nvmlInit(void) { return init(); }
int nvmlDeviceGetHandleByPciBusId(const char *bus_id, card **device) { return open_card(bus_id, device); }
#else
int nvmlInit_v2(void) { return init(); }
int nvmlInitWithFlags(unsigned flags) { return init(); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, card **device) { return open_card(bus_id, device); }
const char *nvmlErrorString(int code) { return code == DRIVER_NOT_LOADED ? "Driver Not Loaded" : "Unknown Error"; }

int nvmlDeviceGetUUID(card *device, char *uuid, unsigned size) {
	snprintf(uuid, size, "%s", device->uuid);
	return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(card *device, memory *m) {
	m->total = 48ULL << 30;
	return SUCCESS;
}

int nvmlDeviceGetSupportedVgpus(card *device, unsigned *count, unsigned *ids) {
	unsigned room = *count;
	*count = 2;
	if (room < 2) return INSUFFICIENT_SIZE;
	ids[0] = 1155;
	ids[1] = 1157;
	return SUCCESS;
}

int nvmlVgpuTypeGetName(unsigned id, char *name, unsigned *size) {
	snprintf(name, *size, "NVIDIA L40S-%dQ", id == 1155 ? 12 : 24);
	return SUCCESS;
}

int nvmlVgpuTypeGetFramebufferSize(unsigned id, unsigned long long *size) {
	*size = (id == 1155 ? 12ULL : 24ULL) << 30;
	return SUCCESS;
}

int nvmlVgpuTypeGetMaxInstances(card *device, unsigned id, unsigned *count) {
	*count = id == 1155 ? 4 : 2;
	return SUCCESS;
}

int nvmlEventSetCreate(void **set) { *set = cards; return SUCCESS; }
int nvmlEventSetFree(void *set) { return SUCCESS; }
int nvmlDeviceGetSupportedEventTypes(card *device, unsigned long long *types) { *types = XID_EVENT | 1; return SUCCESS; }
int nvmlDeviceRegisterEvents(card *device, unsigned long long types, void *set) { device->watched = types & XID_EVENT; return SUCCESS; }

/* The file xid holds a card's index and an XID. It is removed once that has been delivered.
 * Like the driver, this sleeps until there is news. */
int nvmlEventSetWait_v2(void *set, event *e, unsigned timeout_ms) {
	static struct pollfd news = {.events = POLLIN};
	if (!news.fd) inotify_add_watch(news.fd = inotify_init(), CONTROL, IN_CLOSE_WRITE | IN_MOVED_TO);
	for (char ignored[4096];;) {
		unsigned index;
		FILE *file = fopen(CONTROL "/xid", "r");
		int complete = file && fscanf(file, "%u %llu", &index, &e->data) == 2;
		if (file) fclose(file);
		if (complete && cards[index].watched) {
			unlink(CONTROL "/xid");
			e->device = &cards[index];
			e->type = XID_EVENT;
			return SUCCESS;
		}
		int ready = poll(&news, 1, timeout_ms);
		if (ready == 0 || (ready > 0 && read(news.fd, ignored, sizeof ignored) <= 0)) return TIMEOUT;
	}
}
#endif
