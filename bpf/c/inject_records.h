/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the injector shares with user space. */
#pragma once

#include <linux/types.h>

#define INJECT_MAX_RULES 256
#define INJECT_RULES_PER_SITE 8
#define INJECT_MAX_VALUES 8
#define INJECT_STACK_DEPTH 32
#define INJECT_TEARDOWN_CALLS 4

struct inject_scope {
	__u64 cgroup_id;
	/* The system calls in which a file is released. */
	__s64 teardown_calls[INJECT_TEARDOWN_CALLS];
	/* Firings that found the ring buffer full. */
	__u64 dropped;
};

struct inject_site {
	__u32 count;
	__u32 rules[INJECT_RULES_PER_SITE];
};

struct inject_rule {
	__u64 after;
	__u64 every;
	/* A candidate fires unless its random number is greater. */
	__u64 threshold;
	__u64 times;
	__u64 seed;
	__s64 values[INJECT_MAX_VALUES];
	__u32 value_count;
	__u32 teardown;
	/* A call is a hit only once its process has so many pages pinned, */
	__u64 pinned_pages;
	/* once so many of the site's objects exist, */
	__s64 objects;
	/* and if it is made under the function at these addresses. Zero means no such condition. */
	__u64 under_start;
	__u64 under_end;
	/* One more than the index of the rule whose objects this site ends. Such a rule never fires. */
	__u64 releases;
	__s64 held;
	/* Calls that were not hits. */
	__u64 passed_over;
	__u64 hits;
	/* Hits that met every condition but `times`. */
	__u64 chosen;
};

struct inject_firing {
	__u64 time_ns;
	__s64 value;
	__u32 tid;
	__u32 rule;
	/* Ends at the first zero. */
	__u64 stack[INJECT_STACK_DEPTH];
};
