/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a device's name, operations and limits. It needs the types of the RDMA core. */
#pragma once

#include "trace_state.h"

static __noinline void describe_device(struct call *call, struct ib_device *device)
{
	struct device_facts *facts;

	if (!device)
		return;
	BPF_CORE_READ_STR_INTO(&call->device, device, name);
	call->device_index = BPF_CORE_READ(device, index);
	facts = find_or_add(&devices, call->device_index);
	if (!facts)
		return;
	bpf_probe_read_kernel(facts->words, sizeof(facts->words), device);
	facts->max_mr_size = BPF_CORE_READ(device, attrs.max_mr_size);
	facts->max_qp_wr = BPF_CORE_READ(device, attrs.max_qp_wr);
	facts->max_send_sge = BPF_CORE_READ(device, attrs.max_send_sge);
	facts->max_recv_sge = BPF_CORE_READ(device, attrs.max_recv_sge);
	facts->max_cqe = BPF_CORE_READ(device, attrs.max_cqe);
	facts->max_srq_wr = BPF_CORE_READ(device, attrs.max_srq_wr);
	facts->max_srq_sge = BPF_CORE_READ(device, attrs.max_srq_sge);
	facts->max_rd_atomic = BPF_CORE_READ(device, attrs.max_qp_init_rd_atom);
	facts->max_dest_rd_atomic = BPF_CORE_READ(device, attrs.max_qp_rd_atom);
	facts->comp_vectors = BPF_CORE_READ(device, num_comp_vectors);
	facts->ports = BPF_CORE_READ(device, phys_port_cnt);
}
