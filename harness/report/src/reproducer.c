/*
 * Fails each allocation of one call in turn, with CONFIG_FAILSLAB and CONFIG_FAULT_INJECTION_DEBUG_FS.
 * cc -o repro repro.c -libverbs -lrdmacm && ./repro ADDRESS_OF_THE_DEVICE
 */
#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(done) do { if (!(done)) { perror(#done); exit(2); } } while (0)

static struct sockaddr_in address = { .sin_family = AF_INET };

static int attempt(int nth)
{
	int fail = open("/proc/thread-self/fail-nth", O_RDWR);
	struct rdma_event_channel *events = rdma_create_event_channel();
	struct ibv_qp_init_attr init = { .cap = { 8, 8, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	char left = '1';

	MUST(fail >= 0 && events && !rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	MUST(!rdma_bind_addr(id, (struct sockaddr *)&address) && (pd = ibv_alloc_pd(id->verbs)));
	MUST(init.send_cq = init.recv_cq = ibv_create_cq(id->verbs, 16, NULL, NULL, 0));
@PREPARE@
	dprintf(fail, "%d", nth);
	@CALL@;
	MUST(pread(fail, &left, 1, 0) == 1 && pwrite(fail, "0", 1, 0) == 1);
	return left != '0';
}

int main(int count, char **words)
{
	int nth = 0, status = 0;

	MUST(count == 2 && inet_pton(AF_INET, words[1], &address.sin_addr) == 1);
	MUST(write(open("/sys/kernel/debug/failslab/ignore-gfp-wait", O_WRONLY), "N", 1) == 1);
	while (!status) {
		nth++;
		if (!fork())
			exit(attempt(nth));
		wait(&status);
	}
	printf("failed %d allocations\n", nth - 1);
	return !WIFEXITED(status) || WEXITSTATUS(status) != 1;
}
