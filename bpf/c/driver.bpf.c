// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Looks inside a driver for a sweep: which error exits run, and what its device's memory holds. */
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "driver_records.h"
#include "kprobe_call.h"

/* Whether each address has run. User space adds them. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 8192);
	__type(key, __u64);
	__type(value, __u8);
} driver_exits SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct device_copy);
} driver_device SEC(".maps");

/*
 * The kprobe module runs this at each exit. It may take no lock: a breakpoint counts as an NMI, so
 * lockdep would complain, and then check none of the driver's locks.
 */
SEC("kprobe")
int note_exit(void *ctx)
{
	struct kprobe_call call;
	__u8 *ran;

	read_call(ctx, &call);
	ran = bpf_map_lookup_elem(&driver_exits, &call.address);
	if (ran)
		*ran = 1;
	return 0;
}

/* It runs when a file of the device is read in sysfs, which passes a member of the device. */
SEC("fentry/node_guid_show")
int copy_device(__u64 *ctx)
{
	__u32 zero = 0;
	struct device_copy *copy = bpf_map_lookup_elem(&driver_device, &zero);
	__u64 member = 0, size;

	if (!copy)
		return 0;
	size = copy->wanted & (sizeof(copy->words) - 1);
	bpf_probe_read_kernel(&member, sizeof(member), ctx);
	if (size && !bpf_probe_read_kernel(copy->words, size, (void *)(member - copy->member_offset)))
		copy->wanted = 0;
	return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
