# shellcheck shell=bash
# What every check shares. A check defines `host` and `guest`, and ends by sourcing this file.
#
# The shell drops the status of a command inside "$(...)" that is another command's argument, so a
# trap notes it, and it counts as a miss. No trap runs inside a function that is being tested, as by
# `expect` or `within`, so such a function joins its commands with &&.
set -Eeuo pipefail
shopt -s inherit_errexit

check=$(realpath "$0")
cd "$(dirname "$check")/../.."
misses=0
broken=$(mktemp -u /tmp/broken.XXXXXXXX)
trap '((BASH_SUBSHELL == 0)) || echo "$BASH_COMMAND" >>"$broken"' ERR

miss() {
    echo "MISS $*"
    misses=$((misses + 1))
}

# is_sound WHAT: counts a miss if a command has failed unseen since the last call.
is_sound() {
    [[ -f $broken ]] || return 0
    miss "$1: this failed: $(head -1 "$broken")"
    rm "$broken"
    return 1
}

# As grep, but finding nothing is no failure.
matching() {
    grep "$@" || (($? == 1))
}

# expect WHAT COMMAND...
expect() {
    is_sound "$1" || return 0
    if "${@:2}"; then echo "ok   $1"; else miss "$1"; fi
}

# same WHAT FOUND WANTED
same() {
    is_sound "$1" || return 0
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

# refuses TEXT ARGUMENT...: rdmalab takes these for bad input, and its reason has this text.
refuses() {
    exits 2 "${@:2}" && grep -qF -- "$1" "$SCRATCH/output"
}

if [[ -n ${IN_GUEST-} ]]; then
    source ci/checks/guest.bash
    guest
else
    source ci/checks/host.bash
    host "$@"
fi
is_sound "at the end" && ((misses == 0))
