/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Decides which hits fire. Plain C, so that tests compile this very code for the host. */
#pragma once

#include <stdbool.h>

#include "inject_records.h"

/* SplitMix64's nth number. It needs no state, so threads cannot race for it. */
static inline __attribute__((always_inline)) __u64 nth_random(__u64 seed, __u64 n)
{
	__u64 x = seed + n * 0x9e3779b97f4a7c15ULL;

	x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
	return x ^ (x >> 31);
}

#ifndef FETCH_AND_ADD
#define FETCH_AND_ADD __sync_fetch_and_add
#endif

/* Gives the number of this hit, from 1. */
static inline __attribute__((always_inline)) __u64 count_hit(struct inject_rule *rule)
{
	return FETCH_AND_ADD(&rule->hits, 1) + 1;
}

static inline __attribute__((always_inline)) bool fires(struct inject_rule *rule, __u64 hit,
							 __s64 *value)
{
	__u64 pick;

	if (hit <= rule->after || (hit - rule->after) % rule->every)
		return false;
	if (nth_random(rule->seed, 2 * hit) > rule->threshold)
		return false;
	if (FETCH_AND_ADD(&rule->chosen, 1) >= rule->times)
		return false;
	pick = nth_random(rule->seed, 2 * hit + 1) % rule->value_count;
	*value = rule->values[pick % INJECT_MAX_VALUES];
	return true;
}
