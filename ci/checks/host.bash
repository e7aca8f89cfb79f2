# shellcheck shell=bash
# The half of a check that runs on the host. It prepares files, then runs the check in a guest.

programs=${CARGO_TARGET_DIR:-target}/release
downloads=${RDMALAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rdmalab}/downloads

SCRATCH=$(mktemp -d)
export SCRATCH
trap 'rm -rf "$SCRATCH" "${broken:?}"' EXIT
cc -O2 -Wall -Werror -o "$SCRATCH/failing" ci/checks/failing.c -libverbs -lpthread

# in_guest [EXEC OPTION]...: runs this check's `guest` function.
in_guest() {
    IN_GUEST=1 "$programs/rdmalab" exec --out "$(mktemp -dp "$SCRATCH")" --no-tracer \
        --timeout 3600 "$@" -- "${check:?}"
}

# Prints the path of a package's file. Installing it would start services, or add a boot entry.
download() {
    local files=("$downloads/$1"_*.deb)
    if [[ ! -f ${files[0]} ]]; then
        (cd "$SCRATCH" && apt-get -qq download "$1" 2>&1 | sed '/unsandboxed/d' >&2) || return
        mkdir -p "$downloads"
        mv "$SCRATCH/$1"_*.deb "$downloads"
        files=("$downloads/$1"_*.deb)
    fi
    echo "${files[0]}"
}

# Unpacks packages under $SCRATCH/root.
unpack() {
    local package file
    for package; do
        file=$(download "$package")
        dpkg-deb -x "$file" "$SCRATCH/root"
    done
}

# stock_kernel SERIES: prints the path of Debian's newest kernel package of that series.
stock_kernel() {
    local package
    package=$(apt-cache search --names-only "^linux-image-${1/./\\.}\.[0-9]+(-[0-9]+|\+deb[0-9]+)-amd64-unsigned$" |
        cut -d' ' -f1 | sort -V | tail -1)
    [[ -n $package ]] || { echo "apt has no Debian kernel $1" >&2 && return 3; }
    download "$package"
}

# The same for a package and what it needs, less what is installed.
unpack_with_needs() {
    local plan needs
    plan=$(apt-get -s install --no-install-recommends "$@")
    mapfile -t needs < <(awk '/^Inst/ { print $2 }' <<<"$plan")
    mkdir -p "$SCRATCH/root/usr"
    unpack "${needs[@]}"
}

# The lab kernel's, such as 6.12.
kernel_series() {
    jq -r '.release | split(".")[:2] | join(".")' "$("$programs/rdmalab" kernel)/rdmalab-kernel.json"
}

# Prints the folder of the lab kernel's drivers/infiniband. Unpacking it takes 20 s, so it is kept.
rdma_source() {
    local tarball folder unpacking
    tarball=/usr/src/linux-source-$(kernel_series).tar.xz
    folder=$downloads/infiniband-$(cksum <"$tarball" | tr ' ' -)
    if [[ ! -d $folder ]]; then
        mkdir -p "$downloads"
        unpacking=$(mktemp -dp "$downloads")
        tar -C "$unpacking" -xf "$tarball" --strip-components=3 --wildcards --no-wildcards-match-slash \
            '*/drivers/infiniband' || return
        # Another check may have been quicker.
        mv -T "$unpacking" "$folder" 2>/dev/null || rm -r "$unpacking"
    fi
    echo "$folder"
}

rxe_source() {
    local source
    source=$(rdma_source) && echo "$source/sw/rxe"
}

# edited_copy FOLDER FILE FUNCTION EDIT: copies the folder that holds FILE, which is a path in
# drivers/infiniband, and has sed edit one function of it.
edited_copy() {
    local original copy=$1/${2##*/}
    original=$(rdma_source)/$2 || return
    cp -r "${original%/*}" "$1"
    sed -i "/^\([a-z].*[ *(]\)\?$3[()]/,/^}/ { $4
        }" "$copy"
    ! cmp -s "$copy" "$original" || { echo "the edit of $3 does not fit this kernel" >&2 && return 1; }
}

# seed_bug NAME: prints the folder of a copy of rxe that has this bug of seeded-bugs.tsv.
seed_bug() {
    local file function edit
    IFS=$'\t' read -r _ file function _ _ edit < <(grep "^$1"$'\t' ci/checks/seeded-bugs.tsv) ||
        { echo "no bug is named $1" >&2 && return 2; }
    edited_copy "$SCRATCH/$1" "sw/rxe/$file" "${function%,*}" "$edit" && echo "$SCRATCH/$1"
}
