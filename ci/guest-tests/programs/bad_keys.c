/* Makes so many QPs fail, each by a write to itself with a key that does not exist. Usage: bad_keys COUNT GID_INDEX */
#include <infiniband/verbs.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = count == 3 && devices && *devices ? ibv_open_device(*devices) : NULL;

	if (!context)
		return 2;
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
	struct ibv_qp_attr attr = { .port_num = 1, .path_mtu = IBV_MTU_1024, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .timeout = 18,
		.ah_attr = { .is_global = 1, .port_num = 1, .grh = { .sgid_index = atoi(arguments[2]), .hop_limit = 1 } } };
	const int masks[] = {
		IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};
	struct ibv_sge data = { (uintptr_t)masks, 4 };
	struct ibv_send_wr *refused, write = { .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE, .wr.rdma.rkey = 0xbad00 };
	struct ibv_wc completion;

	ibv_query_gid(context, 1, attr.ah_attr.grh.sgid_index, &attr.ah_attr.grh.dgid);
	for (int left = atoi(arguments[1]); left; left--) {
		struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
			.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1, 4 } });

		if (!qp)
			return 1;
		attr.dest_qp_num = qp->qp_num;
		for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
			if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state - IBV_QPS_INIT]))
				return 1;
		if (ibv_post_send(qp, &write, &refused))
			return 1;
		while (!ibv_poll_cq(cq, 1, &completion))
			sched_yield();
		if (completion.status == IBV_WC_SUCCESS || ibv_destroy_qp(qp))
			return 1;
	}
	return 0;
}
