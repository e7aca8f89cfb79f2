# shellcheck shell=bash disable=SC2034 # The checks use these variables.
# The half of a check that runs in the guest.

# The programs under test come before any that are installed.
PATH=$SCRATCH:/run/rdmalab/bin:$PATH
records=/tmp/records.jsonl
complaints=/tmp/complaints
metrics_address=127.0.0.1:9779

now_ms() {
    echo $((${EPOCHREALTIME/[.,]/} / 1000))
}

# within SECONDS COMMAND...: waits until the command succeeds.
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

is_ready_or_gone() {
    grep -qs '"type":"ready"' "$records" || ! kill -0 "$tracer" 2>/dev/null
}

# launch COMMAND...: starts a tracer, and sets $tracer and $start_ms.
launch() {
    local began
    began=$(now_ms)
    : >"$records"
    # Without job control, a background process would ignore SIGINT.
    set -m
    "$@" >"${sink:-$records}" 2>"$complaints" &
    tracer=$!
    set +m
    within 900 is_ready_or_gone
    start_ms=$(($(now_ms) - began))
    grep -q '"type":"ready"' "$records" || { echo "the tracer did not start: $(<"$complaints")" && exit 1; }
}

start_tracer() {
    launch rdmatrace --json "$@"
}

# Sets $stop_ms.
stop_tracer() {
    local began
    began=$(now_ms)
    kill -INT "$tracer"
    wait "$tracer" || miss "the tracer exited with $?: $(<"$complaints")"
    stop_ms=$(($(now_ms) - began))
}

resident_kib() {
    awk '/^VmRSS/ { print $2 }' "/proc/$tracer/status"
}

# reported [JQ CONDITION]: how many failed calls the records hold, apart from benign ones.
reported() {
    jq -n "[inputs | select(.type == \"incident\" and (.benign | not) and (${1:-true})) | .count] | add // 0" "$records"
}

lost() {
    jq -n '[inputs | select(.type == "lost") | .count] | add // 0' "$records"
}

# Every record that would trouble an operator.
alarms() {
    jq -c 'select(.type == "mismatch" or .type == "lost" or ((.type == "incident" or .type == "event") and (.benign | not)))' "$records"
}

# counted VERB: the endpoint's count of failed calls.
counted() {
    curl -sSf --noproxy '*' --max-time 60 "http://$metrics_address/metrics" |
        awk -v verb="verb=\"$1\"" '/^rdmatrace_failures_total/ && index($0, verb) { sum += $NF } END { printf "%d\n", sum }'
}

# What runs in the kernel on a tracer's behalf: BPF programs, kprobes and hooked functions.
armed() {
    matching -F '[bpf]' /proc/kallsyms && matching -vF '[DISABLED]' /sys/kernel/debug/kprobes/list &&
        cat /sys/kernel/tracing/enabled_functions
}

# prints_nothing COMMAND...: it succeeds, and prints nothing.
prints_nothing() {
    local printed
    printed=$("$@") && [[ -z $printed ]]
}

nothing_is_armed() {
    prints_nothing armed
}

# The interface of the lab's device.
netdev() {
    cat "/sys/class/infiniband/$RDMALAB_DEVICE/ports/1/gid_attrs/ndevs/0"
}

add_device() {
    rdma link add "$1" type rxe netdev "$2"
}

# Puts the packages that the host unpacked where they belong.
install_unpacked() {
    local modules
    modules=/lib/modules/$(uname -r)
    # The overlay would hide this mount.
    mkdir /tmp/modules && mount --bind "$modules" /tmp/modules
    mount -t overlay -o "lowerdir=$SCRATCH/root/usr:/usr" usr /usr
    mount --bind /tmp/modules "$modules"
}
