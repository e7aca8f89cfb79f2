// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Makes kernel functions return early, for the processes of one cgroup. */

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "inject_trigger.h"

#define PF_EXITING 0x4
#define MAX_CGROUP_DEPTH 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
typedef struct { __s64 counter; } atomic64_t;
struct mm_struct { atomic64_t pinned_vm; };
struct task_struct { unsigned int flags; void *stack; struct mm_struct *mm; };
#ifdef __TARGET_ARCH_arm64
struct pt_regs { int syscallno; };
#define SYSTEM_CALL syscallno
#else
struct pt_regs { unsigned long orig_ax; };
#define SYSTEM_CALL orig_ax
#endif
#pragma clang attribute pop

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct inject_scope);
} inject_scope SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 4 * INJECT_MAX_RULES);
	__type(key, __u64); /* the function's address */
	__type(value, struct inject_site);
} inject_sites SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, INJECT_MAX_RULES);
	__type(key, __u32);
	__type(value, struct inject_rule);
} inject_rules SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 23);
} inject_firings SEC(".maps");

/* The verifier allows no arithmetic between pointers, but a copy is a plain number. */
static __always_inline __u64 address_of(const void *pointer)
{
	__u64 address = 0;

	bpf_probe_read_kernel(&address, sizeof(address), &pointer);
	return address;
}

static __always_inline bool in_cgroup(__u64 id)
{
	for (int level = 0; level < MAX_CGROUP_DEPTH; level++) {
		__u64 ancestor = bpf_get_current_ancestor_cgroup_id(level);

		if (!ancestor)
			break;
		if (ancestor == id)
			return true;
	}
	return false;
}

/*
 * An interrupt or softirq on top of the workload's thread may be serving a bystander. Those run on
 * stacks of their own, and a probe's context lies on the stack of the code that hit it.
 */
static __always_inline bool in_task(void *ctx, struct task_struct *task, struct pt_regs *top)
{
	__u64 here = address_of(ctx);

	return here >= (__u64)BPF_CORE_READ(task, stack) && here < address_of(top);
}

static __always_inline bool in_teardown(struct inject_scope *scope, struct task_struct *task,
					struct pt_regs *user)
{
	__s64 call = BPF_CORE_READ(user, SYSTEM_CALL);

	for (int i = 0; i < INJECT_TEARDOWN_CALLS; i++)
		if (call == scope->teardown_calls[i])
			return true;
	return BPF_CORE_READ(task, flags) & PF_EXITING;
}

static __always_inline bool is_under(void *ctx, struct inject_rule *rule)
{
	__u64 stack[INJECT_STACK_DEPTH];
	__u64 start = rule->under_start, length = rule->under_end - start;

	bpf_get_stack(ctx, stack, sizeof(stack), 0);
	for (int i = 0; i < INJECT_STACK_DEPTH; i++)
		if (stack[i] - start < length)
			return true;
	return false;
}

/* Counts the call's object as made, which `decide` takes back if the call fails. */
static __always_inline bool is_hit(void *ctx, struct inject_rule *rule, struct task_struct *task)
{
	if (rule->objects && __sync_fetch_and_add(&rule->held, 1) < rule->objects)
		return false;
	if (rule->pinned_pages && BPF_CORE_READ(task, mm, pinned_vm.counter) < rule->pinned_pages)
		return false;
	return !rule->under_end || is_under(ctx, rule);
}

static __always_inline void release(__u32 index)
{
	struct inject_rule *rule = bpf_map_lookup_elem(&inject_rules, &index);

	if (rule && rule->objects)
		__sync_fetch_and_add(&rule->held, -1);
}

static __always_inline void report(void *ctx, struct inject_scope *scope, __u32 rule, __s64 value)
{
	struct inject_firing *firing = bpf_ringbuf_reserve(&inject_firings, sizeof(*firing), 0);

	if (!firing) {
		__sync_fetch_and_add(&scope->dropped, 1);
		return;
	}
	firing->time_ns = bpf_ktime_get_ns();
	firing->value = value;
	firing->tid = bpf_get_current_pid_tgid();
	firing->rule = rule;
	bpf_get_stack(ctx, firing->stack, sizeof(firing->stack), 0);
	bpf_ringbuf_submit(firing, BPF_RB_NO_WAKEUP);
}

static __always_inline bool decide(void *ctx, __s64 *value)
{
	__u32 zero = 0, winner = INJECT_MAX_RULES;
	__u64 address = bpf_get_func_ip(ctx);
	struct inject_scope *scope = bpf_map_lookup_elem(&inject_scope, &zero);
	struct inject_site *site = bpf_map_lookup_elem(&inject_sites, &address);
	struct task_struct *task = bpf_get_current_task_btf();
	struct pt_regs *user = (struct pt_regs *)bpf_task_pt_regs(task);
	bool teardown;

	if (!scope || !site || !in_cgroup(scope->cgroup_id) || !in_task(ctx, task, user))
		return false;
	teardown = in_teardown(scope, task, user);
	for (__u32 i = 0; i < INJECT_RULES_PER_SITE && i < site->count; i++) {
		__u32 index = site->rules[i];
		struct inject_rule *rule = bpf_map_lookup_elem(&inject_rules, &index);
		__u64 hit;

		if (!rule || (teardown && !rule->teardown))
			continue;
		if (rule->releases) {
			release(rule->releases - 1);
			continue;
		}
		if (!is_hit(ctx, rule, task)) {
			__sync_fetch_and_add(&rule->passed_over, 1);
			continue;
		}
		/* Every rule counts the hit, and the first that wants it gets it. */
		hit = count_hit(rule);
		if (winner == INJECT_MAX_RULES && fires(rule, hit, value))
			winner = index;
	}
	if (winner == INJECT_MAX_RULES)
		return false;
	release(winner);
	report(ctx, scope, winner, *value);
	return true;
}

SEC("kprobe")
int inject_override(void *ctx)
{
	__s64 value = 0;

	if (decide(ctx, &value))
		bpf_override_return(ctx, value);
	return 0;
}

/* Loaded as fmod_ret, which aya's parser has no section name for. */
SEC("fexit/site")
long inject_fmod_ret(void *ctx)
{
	__s64 value = 0;

	return decide(ctx, &value) ? value : 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
