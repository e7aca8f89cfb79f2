// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tracer for RDMA modules without BTF, and for kernels without fexit. */
#include "trace_kprobes.h"
