// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs the injector's trigger on the host: `driver HITS THREADS < RULE` prints each firing. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "inject_trigger.h"

static struct inject_rule rule;
static long hits_each;

static void *hit_site(void *unused)
{
	for (long i = 0; i < hits_each; i++) {
		__u64 hit = count_hit(&rule);
		__s64 value;

		if (fires(&rule, hit, &value))
			printf("%llu %lld\n", hit, value);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[8];
	int count;

	if (argc != 3 || fread(&rule, sizeof(rule), 1, stdin) != 1)
		return 1;
	hits_each = atol(argv[1]);
	count = atoi(argv[2]);
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, hit_site, NULL);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
