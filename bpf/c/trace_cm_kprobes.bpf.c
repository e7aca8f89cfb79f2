// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The same programs as kretprobes, which unlike fexit programs cannot be preempted. */
#define BY_KPROBES
#include "trace_cm.bpf.c"
