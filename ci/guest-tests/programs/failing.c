// Makes an exact number of failing verbs calls, and exits 1 if any of them does otherwise.
// Usage: failing [-d DEVICE] [-p PROCESSES] [-t THREADS] [-c CALLS] [-n NAME] [-m]
// Processes run one after another. -m alternates two failures, so that they do not fold as one.
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOO_MANY_ENTRIES (1 << 30)
#define UNMAPPED ((void *)4096)

static long calls = 1;
static bool mixed;

static void *fail(void *argument)
{
	struct ibv_pd *pd = argument;

	for (long call = 0; call < calls; call++) {
		if (mixed && call % 2) {
			if (ibv_reg_mr(pd, UNMAPPED, 4096, 0) || errno != EFAULT)
				err(1, "reg_mr did not give EFAULT");
		} else if (ibv_create_cq(pd->context, TOO_MANY_ENTRIES, NULL, NULL, 0) || errno != EINVAL) {
			err(1, "create_cq did not give EINVAL");
		}
	}
	return NULL;
}

static void run(struct ibv_device *device, int count)
{
	struct ibv_context *context = ibv_open_device(device);
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;
	pthread_t threads[count];

	if (!pd)
		err(1, "cannot open the device");
	for (int i = 1; i < count; i++)
		if (pthread_create(&threads[i], NULL, fail, pd))
			errx(1, "cannot start a thread");
	fail(pd);
	for (int i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
}

static struct ibv_device *find(const char *name)
{
	for (struct ibv_device **device = ibv_get_device_list(NULL); name && device && *device; device++)
		if (!strcmp(ibv_get_device_name(*device), name))
			return *device;
	errx(1, "no such device");
}

int main(int argc, char **argv)
{
	const char *name = getenv("RDMALAB_DEVICE");
	int processes = 0, threads = 1, option, status;

	while ((option = getopt(argc, argv, "d:p:t:c:n:m")) != -1) {
		switch (option) {
		case 'd': name = optarg; break;
		case 'p': processes = atoi(optarg); break;
		case 't': threads = atoi(optarg); break;
		case 'c': calls = atol(optarg); break;
		case 'n': prctl(PR_SET_NAME, optarg); break;
		case 'm': mixed = true; break;
		default: return 2;
		}
	}
	struct ibv_device *device = find(name);

	if (!processes)
		run(device, threads);
	while (processes--) {
		if (fork() == 0) {
			run(device, threads);
			_exit(0);
		}
		if (wait(&status) < 0 || status)
			return 1;
	}
	return 0;
}
