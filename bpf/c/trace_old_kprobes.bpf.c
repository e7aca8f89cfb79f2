// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The tracer for kernels that have only the BPF helpers of Linux 5.10. */
#define OLD_HELPERS
#include "trace_kprobes.h"
