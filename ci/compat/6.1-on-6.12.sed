# Ports the RDMA core and rxe of Linux 6.1 to the interfaces of 6.12. For sed -E.

# Renamed.
s,<asm/unaligned\.h>,<linux/unaligned.h>,
s/\bprandom_u32_max\(/get_random_u32_below(/
s/\bkfree_rcu\(([^,()]+)\)/kfree_rcu_mightsleep(\1)/
s/\bf\.file\b/fd_file(f)/g

# These are now implied.
s/\bclass_create\(THIS_MODULE, /class_create(/
s/\b(__assign_str\(\w+), [^)]+\)/\1)/
/\.llseek\s*= no_llseek,/d

# A class's callbacks take a constant device.
s/^(static .*\b(ib_device_uevent|net_namespace|uverbs_devnode)\()(struct device)/\1const \3/

# A sysctl table is counted, and an empty last entry makes its registration fail.
/^static struct ctl_table /,/^\};/{/^\s*\{ *\},?$/d}
