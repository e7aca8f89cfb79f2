# shellcheck shell=bash
# What every check shares. A check defines `host` and `guest`, and ends by sourcing this file.
set -euo pipefail

check=$(realpath "$0")
cd "$(dirname "$check")/../.."
misses=0

miss() {
    echo "MISS $*"
    misses=$((misses + 1))
}

# expect WHAT COMMAND...
expect() {
    if "${@:2}"; then echo "ok   $1"; else miss "$1"; fi
}

# same WHAT FOUND WANTED
same() {
    if [[ $2 == "$3" ]]; then echo "ok   $1"; else miss "$1: found '$2', wanted '$3'"; fi
}

# at_most WHAT FOUND LIMIT
at_most() {
    expect "$1: $2 (at most $3)" test "$2" -le "$3"
}

# exits CODE ARGUMENT...: runs rdmalab, and shows what it said only if the code is another.
exits() {
    local code=0
    "${programs:+$programs/}rdmalab" "${@:2}" >"$SCRATCH/output" 2>&1 || code=$?
    ((code == $1)) || { cat "$SCRATCH/output" && false; }
}

if [[ -n ${IN_GUEST-} ]]; then
    source ci/checks/guest.bash
    guest
else
    source ci/checks/host.bash
    host "$@"
fi
((misses == 0))
