/*
 * One rank of a job. With an address it writes to that peer until a write fails; without, it is the peer.
 * `ib_write_bw -R` will not do: it connects twice, and crashes if the server is late for the second call.
 */
#include <err.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <unistd.h>

static void serve(struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id;

	if (rdma_listen(listener, 1) || rdma_get_request(listener, &id) || rdma_accept(id, NULL))
		err(1, "accept");
	pause();
}

static void write_until_failure(struct rdma_cm_id *id)
{
	/* Soft-RoCE takes the usual retry count of 7 to mean for ever. */
	struct rdma_conn_param parameters = { .retry_count = 6 };
	struct ibv_send_wr request = { .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED }, *bad;
	struct ibv_wc completion;

	if (rdma_connect(id, &parameters))
		err(1, "connect");
	do {
		if (ibv_post_send(id->qp, &request, &bad) || rdma_get_send_comp(id, &completion) != 1)
			errx(1, "cannot write");
	} while (completion.status == IBV_WC_SUCCESS);
	warnx("%s", ibv_wc_status_str(completion.status));
}

int main(int argc, char **argv)
{
	const char *peer = argc > 1 ? argv[1] : NULL;
	struct rdma_addrinfo hints = { .ai_flags = peer ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP }, *address;
	struct ibv_qp_init_attr qp = { .cap = { .max_send_wr = 1, .max_recv_wr = 1 } };
	struct rdma_cm_id *id;

	if (rdma_getaddrinfo(peer ? peer : "0.0.0.0", "18515", &hints, &address) || rdma_create_ep(&id, address, NULL, &qp))
		err(1, "endpoint");
	if (peer)
		write_until_failure(id);
	else
		serve(id);
	return 0;
}
