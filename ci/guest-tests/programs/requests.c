/*
 * Makes seeded requests with one or two things wrong, each on a thread of its own.
 * For each that fails it prints the thread, and the causes that would be true.
 * Usage: requests COUNT SEED GID_INDEX
 */
#define _GNU_SOURCE
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define HUGE (1 << 24)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static int gid_index;
static unsigned defects;
static char truths[256];

/* Whether this request has the defect. `truth` is a cause, with its parameter if it has one. */
static int has(int defect, const char *truth)
{
	if (!(defects >> defect & 1))
		return 0;
	sprintf(truths + strlen(truths), " %s", truth);
	return 1;
}

static void choose(int kinds)
{
	defects = 1 << random() % kinds;
	defects |= random() % 2 << random() % kinds;
}

/* A PD whose handle names a CQ that is in use. */
static struct ibv_pd *stale_pd(void)
{
	static union { struct ibv_pd pd; char provider_part[256]; } stale;

	stale.pd = (struct ibv_pd){ context, cq->handle };
	return &stale.pd;
}

static int reg_mr(void)
{
	char *buffer = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int access = IBV_ACCESS_LOCAL_WRITE;
	struct ibv_mr *mr;

	choose(6);
	if (has(0, "read_only_buffer"))
		mprotect(buffer, PAGE, PROT_READ);
	if (has(1, "hole_in_buffer"))
		munmap(buffer + PAGE, PAGE);
	if (has(2, "inaccessible_buffer"))
		mprotect(buffer + 2 * PAGE, PAGE, PROT_NONE);
	if (has(3, "access_flags"))
		access = IBV_ACCESS_REMOTE_WRITE;
	if (has(4, "unknown"))
		access |= 1 << 15;
	mr = ibv_reg_mr(has(5, "unknown") ? stale_pd() : pd, buffer, 3 * PAGE, access);
	if (mr)
		ibv_dereg_mr(mr);
	munmap(buffer, 3 * PAGE);
	return !mr;
}

/* Half of them then halve the inline size, as a library that searches for its limit does. */
static int create_qp(void)
{
	struct ibv_qp_init_attr attr = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1, 32 } };
	int failures = 0, searches = random() % 2;
	struct ibv_pd *parent = pd;
	struct ibv_qp *qp;

	choose(6);
	if (has(0, "device_limit:max_send_wr"))
		attr.cap.max_send_wr = HUGE;
	if (has(1, "device_limit:max_send_sge"))
		attr.cap.max_send_sge = 1000;
	if (has(2, "device_limit:max_inline_data"))
		attr.cap.max_inline_data = 600 + random() % 4000;
	if (has(3, "device_limit:max_recv_wr"))
		attr.cap.max_recv_wr = HUGE;
	else if (random() % 2)
		attr.srq = srq, attr.cap.max_recv_wr = HUGE, attr.cap.max_recv_sge = 1000;
	if (has(4, "unknown"))
		attr.qp_type = IBV_QPT_RAW_PACKET;
	if (has(5, "unknown"))
		parent = stale_pd();
	while (!(qp = ibv_create_qp(parent, &attr)) && ++failures < 4 && searches)
		attr.cap.max_inline_data /= 2;
	if (!qp)
		return failures;
	ibv_destroy_qp(qp);
	return -failures;
}

static int modify_qp(void)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1, 0 } };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1, .path_mtu = IBV_MTU_1024,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = gid_index, .hop_limit = 1 } } };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	int failed;

	choose(7);
	ibv_query_gid(context, 1, gid_index, &attr.ah_attr.grh.dgid);
	if (!has(0, "invalid_qp_transition"))
		ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
	/* The mask below names neither, so they mean nothing. */
	attr.port_num = attr.max_rd_atomic = 200;
	attr.qp_state = IBV_QPS_RTR;
	if (has(1, "invalid_port"))
		attr.ah_attr.port_num = 9;
	if (has(2, "missing_grh"))
		attr.ah_attr.is_global = 0;
	if (has(3, "empty_gid_slot"))
		attr.ah_attr.grh.sgid_index = 100;
	if (has(4, "peer_gid_empty"))
		attr.ah_attr.grh.dgid = (union ibv_gid){};
	if (has(5, "device_limit:max_dest_rd_atomic"))
		attr.max_dest_rd_atomic = 255;
	if (has(6, "unknown"))
		attr.path_mtu = 77;
	failed = ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
	ibv_destroy_qp(qp);
	return !!failed;
}

static int create_cq(void)
{
	int entries, vector;

	choose(3);
	entries = has(0, "device_limit:cqe") ? HUGE : has(1, "unknown") ? 0 : 16;
	vector = has(2, "device_limit:comp_vector") ? 1000 : 0;
	return !ibv_create_cq(context, entries, NULL, NULL, vector);
}

static int create_srq(void)
{
	struct ibv_srq_init_attr init = { .attr = { 16, 1 } };

	choose(3);
	if (has(0, "device_limit:max_recv_wr"))
		init.attr.max_wr = HUGE;
	if (has(1, "device_limit:max_recv_sge"))
		init.attr.max_sge = 1000;
	return !ibv_create_srq(has(2, "unknown") ? stale_pd() : pd, &init);
}

static int dealloc_pd(void)
{
	defects = 1 << random() % 2;
	return !!ibv_dealloc_pd(has(0, "object_in_use") ? pd : stale_pd());
}

/* The count is negative for the failures of a search that then succeeded, which alone may be benign. */
static void *request(void *unused)
{
	int (*verbs[])(void) = { reg_mr, reg_mr, create_qp, create_qp, modify_qp, modify_qp, create_cq, create_srq, dealloc_pd };
	int failures;

	truths[0] = 0;
	failures = verbs[random() % (sizeof(verbs) / sizeof(*verbs))]();
	printf("%d %d unknown%s\n", gettid(), failures, truths);
	return unused;
}

int main(int count, char **arguments)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_qp_init_attr user = { .qp_type = IBV_QPT_RC, .cap = { 8, 8, 1, 1, 0 } };
	pthread_t thread;

	if (count != 4 || !devices || !*devices || !(context = ibv_open_device(*devices)))
		return 2;
	srandom(atoi(arguments[2]));
	gid_index = atoi(arguments[3]);
	pd = ibv_alloc_pd(context);
	user.send_cq = user.recv_cq = cq = ibv_create_cq(context, 16, NULL, NULL, 0);
	srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 16, 1 } });
	if (!ibv_create_qp(pd, &user))
		return 2;
	for (int left = atoi(arguments[1]); left; left--)
		if (pthread_create(&thread, NULL, request, NULL) || pthread_join(thread, NULL))
			return 2;
	return 0;
}
