// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Opts functions of unmodified drivers in to error injection.
 *
 * The kernel lets BPF override only the functions in its error-injection list, and it adds a
 * module's entries to that list whatever text they point at. It reads them before parameters and
 * init, so the agent writes the addresses into the image, copying this entry for each.
 */
#include <linux/error-injection.h>
#include <linux/module.h>

static struct error_injection_entry pattern __used __section("_error_injection_whitelist") = {
	.addr = 0,
	.etype = EI_ETYPE_ERRNO_NULL,
};

MODULE_DESCRIPTION("Opts kernel functions in to error injection, for rdmalab");
MODULE_LICENSE("Dual MIT/GPL");
