/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Decides whether a call of a site fails, by whichever mechanism. */
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "inject_trigger.h"
#include "kprobe_call.h"

#define PF_EXITING 0x4
#define MAX_CGROUP_DEPTH 16

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
typedef struct { __s64 counter; } atomic64_t;
struct mm_struct { atomic64_t pinned_vm; };
struct kernfs_node { __u64 id; };
struct cgroup_subsys_state { struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };
struct task_struct { unsigned int flags; void *stack; struct mm_struct *mm; struct css_set *cgroups; };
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

/* One call of a site by a task. */
struct hit {
	void *ctx;
	struct task_struct *task;
	__u64 address;
	__s64 system_call;
	/* Null unless the program runs from a kprobe. */
	struct kprobe_call *call;
};

/* Before Linux 5.15 no helper tells a tracing program of a cgroup's ancestors. */
static __always_inline bool in_cgroup(struct task_struct *task, __u64 id)
{
	struct cgroup *group = BPF_CORE_READ(task, cgroups, dfl_cgrp);

	for (int level = 0; group && level < MAX_CGROUP_DEPTH; level++) {
		if (BPF_CORE_READ(group, kn, id) == id)
			return true;
		group = (struct cgroup *)BPF_CORE_READ(group, self.parent);
	}
	return false;
}

static __always_inline bool in_teardown(struct hit *hit, struct inject_scope *scope)
{
	struct task_struct *task = hit->task;

	for (int i = 0; i < INJECT_TEARDOWN_CALLS; i++)
		if (hit->system_call == scope->teardown_calls[i])
			return true;
	return BPF_CORE_READ(task, flags) & PF_EXITING;
}

static __always_inline bool is_under(struct hit *hit, struct inject_rule *rule)
{
	__u64 stack[INJECT_STACK_DEPTH];
	__u64 start = rule->under_start, length = rule->under_end - start;

	read_stack(hit->ctx, hit->call, stack, INJECT_STACK_DEPTH);
	for (int i = 0; i < INJECT_STACK_DEPTH; i++)
		if (stack[i] - start < length)
			return true;
	return false;
}

/* Counts the call's object as made, which `decide` takes back if the call fails. */
static __always_inline bool is_hit(struct hit *hit, struct inject_rule *rule)
{
	struct task_struct *task = hit->task;

	if (rule->objects && FETCH_AND_ADD(&rule->held, 1) < rule->objects)
		return false;
	if (rule->pinned_pages && BPF_CORE_READ(task, mm, pinned_vm.counter) < rule->pinned_pages)
		return false;
	return !rule->under_end || is_under(hit, rule);
}

static __always_inline void release(__u32 index)
{
	struct inject_rule *rule = bpf_map_lookup_elem(&inject_rules, &index);

	if (rule && rule->objects)
		FETCH_AND_ADD(&rule->held, -1);
}

static __always_inline void report(struct hit *hit, struct inject_scope *scope, __u32 rule, __s64 value)
{
	struct inject_firing *firing = bpf_ringbuf_reserve(&inject_firings, sizeof(*firing), 0);

	if (!firing) {
		FETCH_AND_ADD(&scope->dropped, 1);
		return;
	}
	firing->time_ns = bpf_ktime_get_ns();
	firing->value = value;
	firing->tid = bpf_get_current_pid_tgid();
	firing->rule = rule;
	read_stack(hit->ctx, hit->call, firing->stack, INJECT_STACK_DEPTH);
	bpf_ringbuf_submit(firing, BPF_RB_NO_WAKEUP);
}

static __always_inline bool decide(struct hit *hit, __s64 *value)
{
	__u32 zero = 0, winner = INJECT_MAX_RULES;
	__u64 address = hit->address;
	struct inject_scope *scope = bpf_map_lookup_elem(&inject_scope, &zero);
	struct inject_site *site = bpf_map_lookup_elem(&inject_sites, &address);
	bool teardown;

	if (!scope || !site || !in_cgroup(hit->task, scope->cgroup_id))
		return false;
	teardown = in_teardown(hit, scope);
	for (__u32 i = 0; i < INJECT_RULES_PER_SITE && i < site->count; i++) {
		__u32 index = site->rules[i];
		struct inject_rule *rule = bpf_map_lookup_elem(&inject_rules, &index);
		__u64 number;

		if (!rule || (teardown && !rule->teardown))
			continue;
		if (rule->releases) {
			release(rule->releases - 1);
			continue;
		}
		if (!is_hit(hit, rule)) {
			FETCH_AND_ADD(&rule->passed_over, 1);
			continue;
		}
		/* Every rule counts the hit, and the first that wants it gets it. */
		number = count_hit(rule);
		if (winner == INJECT_MAX_RULES && fires(rule, number, value))
			winner = index;
	}
	if (winner == INJECT_MAX_RULES)
		return false;
	release(winner);
	report(hit, scope, winner, *value);
	return true;
}
