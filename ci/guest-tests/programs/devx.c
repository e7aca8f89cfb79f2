/* Uses mlx5's own calls as NCCL and UCX do. "probes" fails only on purpose; "refused" is a real failure. */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <string.h>

enum { ALLOC_PD = 0x800, QUERY_LAG = 0x842 };

/* The driver frees a block's pages by its address, so firmware must keep to the pages that it chose. */
static int device_memory_returns(struct ibv_context *context)
{
	struct ibv_alloc_dm_attr size = { .length = 64 };
	struct ibv_dm *first = ibv_alloc_dm(context, &size), *second = ibv_alloc_dm(context, &size), *all;
	struct ibv_device_attr_ex device;

	if (!first || !second || ibv_free_dm(first) || ibv_free_dm(second) || ibv_query_device_ex(context, NULL, &device))
		return 0;
	size.length = device.max_dm_size;
	all = ibv_alloc_dm(context, &size);
	return all && !ibv_free_dm(all);
}

int main(int count, char **arguments)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct mlx5dv_context_attr wanted = { .flags = MLX5DV_CONTEXT_FLAGS_DEVX };
	struct ibv_context *context = devices && *devices ? mlx5dv_open_device(*devices, &wanted) : NULL;
	uint32_t in[4] = {}, out[16] = {};

	if (count != 2 || !context)
		return 2;
	if (!strcmp(arguments[1], "refused")) {
		in[0] = htobe32(ALLOC_PD << 16);
		return mlx5dv_devx_obj_create(context, in, sizeof(in), out, 16) != NULL;
	}
	in[0] = htobe32(QUERY_LAG << 16);
	printf("lag %d\n", mlx5dv_devx_general_cmd(context, in, sizeof(in), out, sizeof(out)));
	printf("uar %d\n", !mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF));
	if (!device_memory_returns(context))
		return 3;
	/* More processes than the device has memory for. */
	while (ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 2048 }))
		;
	return 0;
}
