# shellcheck shell=bash
# What the adapters share.
set -euo pipefail

# The functions of the loaded RDMA modules that can fail a system call, the entries included.
# The kernel refuses a name that two functions share.
fallible() {
    rdmatrace plan --json |
        jq -r '.entries[], .functions[].symbol, (.dropped[] | select(.why | startswith("its caller")).symbol)' |
        grep -Fxf - <(cut -d' ' -f1 /sys/kernel/tracing/available_filter_functions) | sort | uniq -u
}

# The lab interrupts the whole pipeline, and this end of it must outlast the tool.
incidents() {
    trap '' INT
    mawk -W interactive -f "$(dirname "${BASH_SOURCE[0]}")/incidents.awk"
}
