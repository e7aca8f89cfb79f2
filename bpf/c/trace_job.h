/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Sends the few variables that name a process's job and rank. It may be gone before /proc is read. */
#pragma once

#include "trace_helpers.h"

/* A long variable takes several turns. */
#ifdef OLD_HELPERS
#define MAX_VARIABLES 384
#else
#define MAX_VARIABLES 4096
#endif
#define MAX_GENERATIONS 32
/* In a place of the environment: it lies inside a variable. */
#define INSIDE (1ULL << 63)

/* A macro, so that the loop unrolls and the name needs no data section, which is never filled. */
#define IS(name) ({ \
	__u8 difference = 0; \
	_Pragma("clang loop unroll(full)") for (int i = 0; i < sizeof(name); i++) \
		difference |= variable.text[i] ^ (name "=")[i]; \
	!difference; \
})

/* Returns the next place, or 0 at the end. */
static __always_inline __u64 send_variable(__u64 place)
{
	struct variable variable = { bpf_get_current_cgroup_id(), bpf_get_current_pid_tgid() >> 32 };
	struct task_struct *task = current_task();
	__u64 at = place & ~INSIDE;
	long length;

	if (at >= BPF_CORE_READ(task, mm, env_end))
		return 0;
	length = bpf_probe_read_user_str(variable.text, sizeof(variable.text), (void *)at);
	if (length <= 0)
		return 0;
	if (length == sizeof(variable.text))
		return (at + length - 1) | INSIDE;
	if (!(place & INSIDE) &&
	    (IS("SLURM_JOB_ID") || IS("SLURM_STEP_ID") || IS("SLURM_PROCID") || IS("RANK") ||
	     IS("SLURM_ARRAY_JOB_ID") || IS("SLURM_ARRAY_TASK_ID") || IS("SLURM_RESTART_COUNT") ||
	     IS("OMPI_COMM_WORLD_RANK") || IS("PMIX_RANK") || IS("PMI_RANK")))
		bpf_ringbuf_output(&records, &variable, sizeof(variable), 0);
	return at + length;
}

#ifdef OLD_HELPERS
APART long send_variable_at(__u64 place) { return send_variable(place); }
#else
#define send_variable_at send_variable
#endif

static long next_variable(__u32 index, __u64 *place)
{
	*place = send_variable_at(*place);
	return !*place;
}

static __always_inline bool is_descendant(struct task_struct *task)
{
	const struct filters *filters = bpf_map_lookup_elem(&wanted, &(__u32){ 0 });
	int ancestor = filters ? filters->ancestor : 0;

	for (int i = 0; ancestor && i < MAX_GENERATIONS; i++) {
		task = BPF_CORE_READ(task, real_parent);
		if (BPF_CORE_READ(task, tgid) == ancestor)
			return true;
	}
	return false;
}

static __noinline int send_host_name(void)
{
	struct variable first = { bpf_get_current_cgroup_id(), bpf_get_current_pid_tgid() >> 32, true };
	struct task_struct *task = current_task();

	first.uid = bpf_get_current_uid_gid();
	first.is_descendant = is_descendant(task);
	BPF_CORE_READ_STR_INTO(&first.text, task, nsproxy, uts_ns, name.nodename);
	return bpf_ringbuf_output(&records, &first, sizeof(first), 0);
}

APART int describe_job(void)
{
	struct task_struct *task = current_task();
	__u64 place = BPF_CORE_READ(task, mm, env_start);

	if (place && !send_host_name())
		REPEAT(MAX_VARIABLES, MAX_VARIABLES, next_variable, &place);
	return 0;
}
