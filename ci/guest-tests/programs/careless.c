/* A program with two bugs on its error paths, for a sweep to find. It handles the rest. */
#include <infiniband/verbs.h>
#include <unistd.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
	static char buffer[64];
	struct ibv_pd *pd;

	if (!context)
		return 1;
	pd = ibv_alloc_pd(context);
	if (!ibv_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE))
		pause();
	return 0;
}
