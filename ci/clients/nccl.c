/*
 * Moves data through NCCL's own IB transport, with host memory and no GPU.
 * Usage: nccl (receive | send) FILE MESSAGES   The receiver leaves its address in FILE.
 *
 * The library exports no way in, so LIBRARY is its path and TRANSPORT the address of `ncclNetIb` in its
 * symbol table. That is a table of functions, in version 10 of NCCL's interface for network plugins.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANDLE_BYTES = 128, HOST_MEMORY = 1, BUFFER_BYTES = 1 << 20, MESSAGE_BYTES = 4096 };

struct transport {
	const char *name;
	int (*init)(void *logger, void *profiler);
	int (*devices)(int *count);
	void *properties;
	int (*listen)(int device, void *handle, void **listener);
	int (*connect)(int device, int *traffic_class, void *handle, void **link, void **offload);
	int (*accept)(void *listener, void **link, void **offload);
	int (*reg_mr)(void *link, void *data, size_t size, int type, void **region);
	void *reg_dmabuf;
	int (*dereg_mr)(void *link, void *region);
	int (*send)(void *link, void *data, size_t size, int tag, void *region, void *profile, void **request);
	int (*receive)(void *link, int count, void **data, size_t *sizes, int *tags, void **regions, void **profiles, void **request);
	void *flush;
	int (*test)(void *request, int *done, int *sizes);
	int (*close_sender)(void *link);
	int (*close_receiver)(void *link);
	int (*close_listener)(void *listener);
};

#define MUST(call) do { int code = (call); if (code) { fprintf(stderr, "%s: error %d\n", #call, code); exit(1); } } while (0)

static void *meet(const struct transport *ib, int sends, const char *path)
{
	char handle[HANDLE_BYTES] = { 0 };
	void *listener, *link = NULL, *offload = NULL;
	FILE *file = fopen(path, sends ? "r" : "w");
	int default_class = -1;

	MUST(!file);
	if (sends) {
		MUST(fread(handle, sizeof(handle), 1, file) != 1);
		for (; !link; sched_yield())
			MUST(ib->connect(0, &default_class, handle, &link, &offload));
		return link;
	}
	MUST(ib->listen(0, handle, &listener));
	MUST(fwrite(handle, sizeof(handle), 1, file) != 1 || fclose(file));
	for (; !link; sched_yield())
		MUST(ib->accept(listener, &link, &offload));
	MUST(ib->close_listener(listener));
	return link;
}

int main(int argc, char **argv)
{
	void *library = dlopen(LIBRARY, RTLD_LAZY), *data = aligned_alloc(4096, BUFFER_BYTES), *link, *region;
	const struct transport *ib;
	struct link_map *map;
	int devices, sends;

	MUST(argc != 4 || !library || !data || dlinfo(library, RTLD_DI_LINKMAP, &map));
	ib = (void *)(map->l_addr + TRANSPORT);
	sends = !strcmp(argv[1], "send");
	MUST(ib->init(NULL, NULL));
	MUST(ib->devices(&devices) || devices == 0);
	link = meet(ib, sends, argv[2]);
	MUST(ib->reg_mr(link, data, BUFFER_BYTES, HOST_MEMORY, &region));
	for (int turn = 0; turn < atoi(argv[3]); turn++) {
		void *request = NULL, *profile = NULL;
		size_t size = MESSAGE_BYTES;
		int tag = 0, done = 0, moved;

		memset(data, sends ? turn : ~turn, size);
		for (; !request; sched_yield())
			MUST(sends ? ib->send(link, data, size, tag, region, profile, &request) :
				     ib->receive(link, 1, &data, &size, &tag, &region, &profile, &request));
		for (; !done; sched_yield())
			MUST(ib->test(request, &done, &moved));
		MUST(((char *)data)[MESSAGE_BYTES - 1] != (char)turn);
	}
	/* The sender's last write may not be acknowledged yet. */
	if (!sends)
		sleep(1);
	MUST(ib->dereg_mr(link, region));
	MUST(sends ? ib->close_sender(link) : ib->close_receiver(link));
	return 0;
}
