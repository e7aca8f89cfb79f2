// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Failures that are no system call. No function here runs when data moves without error. */
#include "trace_helpers.h"

/* From <rdma/ib_verbs.h> and <rdma/rdma_cm.h>. The numbers are those that programs see. */
enum { CQ_ERR = 0, DEVICE_FATAL = 8, SRQ_ERR = 14 };
#define QP_ERRORS (1 << 1 | 1 << 2 | 1 << 3 | 1 << 7)
#define QUEUE_ERRORS (1 << CQ_ERR | QP_ERRORS | 1 << SRQ_ERR | 1 << 19)
#define PORT_CHANGES (1 << 9 | 1 << 10 | 1 << 18)
#define CM_ERRORS (1 << 1 | 1 << 3 | 1 << 6 | 1 << 7 | 1 << 8 | 1 << 11 | 1 << 13)
#define STATUS_FLUSHED 5
#define STATE_ERROR 6
#define SIGNAL_GROUP_EXIT 4
#define AF_INET 2
#define AF_INET6 10
/* siw's completion statuses, a byte each, as ib_wc_status. The tenth and last is a general error. */
#define SIW_STATUSES 0x090a080705020401ULL
#define STATUS_GENERAL 21
#define SIW_RECEIVE 8
#define SIW_LOOK_BACK 4
/* After this, the address may be another QP's. */
#define PEER_LIFE_NS 1000000000
/* A device's operations take fewer words than this. */
#define WORDS_BEFORE_NAME 256

/* These have not changed in any release, and are needed where modules have no types. */
struct async_event {
	__u64 device, element;
	__u32 type;
};

struct cm_event {
	__u32 type;
	__s32 status;
};

/* From <rdma/siw-abi.h>. A kernel client's QP is given by its address. */
struct siw_completion {
	__u64 id;
	__u8 flags, opcode;
	__u16 status;
	__u32 bytes;
	__u64 immediate, qp;
};

/* Addresses and QP numbers are soon used again, and these ids are not. */
struct siw_place {
	__u32 device, cq, turn;
};

struct siw_peer {
	__u64 time_ns;
	__u8 address[16];
};

MAP(offsets, ARRAY, __u32, struct offsets, 1);
/* Several hooks can find one completion of siw. */
MAP(siw_reported, LRU_HASH, struct siw_place, __u8, 1024);
/* By QP. A failed send closes its connection, and forgets the peer, before it completes. */
MAP(siw_peers, LRU_HASH, __u64, struct siw_peer, 256);

static __always_inline bool is_among(__u32 number, __u32 set)
{
	return number < 32 && set >> number & 1;
}

/* The address of a field, or 0. */
APART long place(__u64 base, __u32 field)
{
	struct offsets *known = bpf_map_lookup_elem(&offsets, &(__u32){ 0 });
	__u64 index = field;

	asm volatile("" : "+r"(index));
	return base && known && index < FIELDS && known->at[index] >= 0 ? base + known->at[index] : 0;
}

#define READ(to, address) bpf_probe_read_kernel(&(to), sizeof(to), (void *)(address))
#define VALUE(type, address) ({ type value = 0; READ(value, address); value; })
#define POINTER(base, field) VALUE(__u64, place(base, field))
#define NUMBER(base, field) VALUE(__u32, place(base, field))

/* Without types: the name is the first text after the operations, which are pointers and sizes. */
APART long find_name(__u64 device)
{
	for (int i = 0; i < WORDS_BEFORE_NAME; i++) {
		__u64 word = VALUE(__u64, device + i * 8);

		if (!(word & 0x8080808080808080) && ((word + 0x5f5f5f) & 0x808080) == 0x808080)
			return device + i * 8;
	}
	return 0;
}

static __always_inline void read_task(struct event *event, __u64 task)
{
	__u64 cgroup = POINTER(POINTER(task, AT_TASK_CGROUPS), AT_CGROUPS_UNIFIED);

	event->pid = NUMBER(task, AT_TASK_PID);
	event->cgroup_id = POINTER(POINTER(cgroup, AT_CGROUP_NODE), AT_NODE_ID);
	READ(event->comm, place(task, AT_TASK_COMM));
}

static __always_inline void read_qp(struct event *event, __u64 qp)
{
	event->qp_num = NUMBER(qp, AT_QP_NUMBER);
	event->port = VALUE(__u8, place(qp, AT_QP_PORT));
	read_task(event, POINTER(qp, AT_QP_TASK));
}

static __always_inline void read_peer(__u8 peer[16], __u64 address)
{
	__u16 family = VALUE(__u16, address);

	if (family == AF_INET) {
		peer[10] = peer[11] = 0xff;
		bpf_probe_read_kernel(&peer[12], 4, (void *)(address + 4));
	} else if (family == AF_INET6) {
		bpf_probe_read_kernel(peer, 16, (void *)(address + 8));
	}
}

static __always_inline int send_event(struct event *event, __u64 device)
{
	event->time_ns = bpf_ktime_get_ns();
	event->driver_id = NUMBER(device, AT_DEVICE_DRIVER);
	if (device)
		bpf_probe_read_kernel_str(event->device, sizeof(event->device),
					  (void *)(place(device, AT_DEVICE_NAME) ?: find_name(device)));
	if (bpf_ringbuf_output(&records, event, sizeof(*event), 0))
		count_loss(LOSS_EVENT);
	return 0;
}

/* ib_dispatch_event_clients(event) runs once for each, whoever listens. */
SEC("kprobe")
int on_port_event(__u64 *registers)
{
	struct event event = { .kind = EVENT_ASYNC };
	struct async_event raised = {};

	READ(raised, registers[ARG1]);
	if (!is_among(raised.type, PORT_CHANGES | 1 << DEVICE_FATAL))
		return 0;
	event.code = raised.type;
	event.port = raised.type == DEVICE_FATAL ? 0 : (__u8)raised.element;
	return send_event(&event, raised.device);
}

/* ib_uverbs_qp_event_handler(event, context), and those of the other queues. */
SEC("kprobe")
int on_queue_event(__u64 *registers)
{
	struct event event = { .kind = EVENT_ASYNC };
	struct async_event raised = {};

	READ(raised, registers[ARG1]);
	if (!is_among(raised.type, QUEUE_ERRORS))
		return 0;
	event.code = raised.type;
	if (is_among(raised.type, QP_ERRORS))
		read_qp(&event, raised.element);
	else if (raised.type == CQ_ERR || raised.type == SRQ_ERR)
		read_task(&event, POINTER(raised.element, raised.type == CQ_ERR ? AT_CQ_TASK : AT_SRQ_TASK));
	return send_event(&event, raised.device);
}

/* ib_uverbs_remove_one(device, uverbs_device). A device that nobody has open fails nobody. */
SEC("kprobe")
int on_removal(__u64 *registers)
{
	struct event event = { .kind = EVENT_REMOVAL, .code = DEVICE_FATAL };
	__u64 files = place(registers[ARG2], AT_DEVICE_FILES);

	return files && VALUE(__u64, files) == files ? 0 : send_event(&event, registers[ARG1]);
}

/* An id starts with its device. */
static __always_inline int report_cm_event(__u64 id, __u64 at)
{
	struct event event = { .kind = EVENT_CM };
	struct cm_event raised = {};

	READ(raised, at);
	if (!is_among(raised.type, CM_ERRORS))
		return 0;
	event.code = raised.type;
	event.status = raised.status;
	read_task(&event, POINTER(id, AT_CM_TASK));
	if (!event.pid)
		bpf_probe_read_kernel_str(event.comm, sizeof(event.comm), (void *)POINTER(id, AT_CM_CLIENT));
	read_peer(event.peer, place(id, AT_CM_PEER));
	return send_event(&event, VALUE(__u64, id));
}

/* ucma_event_handler(id, event). */
SEC("kprobe")
int on_cm_event(__u64 *registers)
{
	return report_cm_event(registers[ARG1], registers[ARG2]);
}

/* cma_cm_event_handler(id, event), for the ids that no process owns. */
SEC("kprobe")
int on_client_event(__u64 *registers)
{
	__u64 id = registers[ARG1];

	return POINTER(id, AT_CM_TASK) || !POINTER(id, AT_CM_CLIENT) ? 0 : report_cm_event(id, registers[ARG2]);
}

/* sched_process_exit(task) runs for each thread. The last one ends its process. */
SEC("raw_tp/sched_process_exit")
int on_exit(__u64 *arguments)
{
	struct event event = { .kind = EVENT_EXIT, .pid = bpf_get_current_pid_tgid() >> 32 };
	__u64 task = arguments[0], group;

	if (!bpf_map_lookup_elem(&processes, &event.pid))
		return 0;
	group = POINTER(task, AT_TASK_SIGNAL);
	if (NUMBER(group, AT_SIGNAL_LIVE) || bpf_map_delete_elem(&processes, &event.pid))
		return 0;
	event.status = NUMBER(group, AT_SIGNAL_FLAGS) & SIGNAL_GROUP_EXIT ? NUMBER(group, AT_SIGNAL_STATUS) :
									   NUMBER(task, AT_TASK_STATUS);
	return send_event(&event, 0);
}

static __always_inline bool is_error(__u32 status)
{
	return status && status != STATUS_FLUSHED;
}

/* The status of the send before the one at `index`. */
APART int status_before(__u64 queue, __u32 index)
{
	__u64 entry = (__u64)((index - 1) & NUMBER(queue, AT_RXE_MASK)) << (NUMBER(queue, AT_RXE_LOG_SIZE) & 31);

	return NUMBER(place(POINTER(queue, AT_RXE_BUFFER), AT_RXE_ENTRIES) + entry, AT_RXE_SEND_STATUS);
}

APART int outstanding(__u64 queue)
{
	__u64 buffer = POINTER(queue, AT_RXE_BUFFER);

	return (NUMBER(buffer, AT_RXE_PRODUCER) - NUMBER(buffer, AT_RXE_CONSUMER)) & NUMBER(queue, AT_RXE_MASK);
}

/* rxe_qp_error(qp). A program that asks for the error state has set it by now. */
SEC("kprobe")
int on_rxe_error(__u64 *registers)
{
	struct event event = { .kind = EVENT_COMPLETION };
	__u64 own = registers[ARG1], qp = place(own, AT_RXE_QP), sends = POINTER(own, AT_RXE_SENDS);

	if (NUMBER(own, AT_RXE_STATE) == STATE_ERROR)
		return 0;
	/* The send that has just completed, or the one that could not start, or the peer's request. */
	event.code = status_before(sends, NUMBER(POINTER(sends, AT_RXE_BUFFER), AT_RXE_CONSUMER));
	if (!is_error(event.code))
		event.code = status_before(sends, NUMBER(own, AT_RXE_NEXT_SEND));
	if (!is_error(event.code)) {
		event.code = NUMBER(own, AT_RXE_RESPONDER_STATUS);
		event.is_responder = true;
	}
	if (!is_error(event.code))
		return 0;
	read_qp(&event, qp);
	READ(event.peer, place(own, AT_RXE_PEER));
	event.peer_qp_num = NUMBER(own, AT_RXE_PEER_QP);
	event.flushed = outstanding(sends) + outstanding(POINTER(own, AT_RXE_RECEIVES));
	return send_event(&event, POINTER(qp, AT_QP_DEVICE));
}

/* Reports the completion that `queue` got `age` turns ago, if it is a new error of this QP. */
APART int report_siw_completion(__u64 own, __u64 queue, __u32 age)
{
	struct event event = { .kind = EVENT_COMPLETION };
	__u64 qp = place(own, AT_SIW_QP), device = POINTER(qp, AT_QP_DEVICE);
	__u32 turns = NUMBER(queue, AT_SIW_PRODUCER), size = NUMBER(queue, AT_SIW_SIZE);
	struct siw_place key = { NUMBER(device, AT_DEVICE_INDEX), NUMBER(queue, AT_SIW_CQ_ID), turns - age };
	struct siw_completion entry = {};
	struct siw_peer *peer;

	if (!size || age > size || age > turns)
		return 0;
	READ(entry, POINTER(queue, AT_SIW_ENTRIES) + key.turn % size * sizeof(entry));
	if (!entry.status || (entry.qp != NUMBER(qp, AT_QP_NUMBER) && entry.qp != qp))
		return 0;
	event.code = entry.status > 8 ? STATUS_GENERAL : (__u8)(SIW_STATUSES >> (entry.status - 1) * 8);
	if (!is_error(event.code) || bpf_map_update_elem(&siw_reported, &key, &(__u8){ 0 }, BPF_NOEXIST))
		return 0;
	event.is_responder = entry.opcode == SIW_RECEIVE;
	read_qp(&event, qp);
	peer = bpf_map_lookup_elem(&siw_peers, &own);
	if (peer && bpf_ktime_get_ns() - peer->time_ns < PEER_LIFE_NS)
		__builtin_memcpy(event.peer, peer->address, sizeof(event.peer));
	return send_event(&event, device);
}

/*
 * siw_qp_cm_drop(qp, schedule) follows a failed receive's completion, and siw_qp_event(qp, type) a
 * failed send's. The status is only in the CQ, which other QPs may have added to since.
 */
SEC("kprobe")
int on_siw_error(__u64 *registers)
{
	__u64 own = registers[ARG1], id = POINTER(POINTER(own, AT_SIW_ENDPOINT), AT_SIW_ID);

	if (id) {
		struct siw_peer peer = { .time_ns = bpf_ktime_get_ns() };

		read_peer(peer.address, place(id, AT_SIW_PEER));
		bpf_map_update_elem(&siw_peers, &own, &peer, BPF_ANY);
	}
	for (__u32 age = SIW_LOOK_BACK; age > 0; age--) {
		report_siw_completion(own, POINTER(own, AT_SIW_RECEIVES), age);
		report_siw_completion(own, POINTER(own, AT_SIW_SENDS), age);
	}
	return 0;
}
