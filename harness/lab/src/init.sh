#!/busybox sh
# shellcheck shell=dash
# The guest's first process, in two stages: in the initramfs, then on the host's files.
# /settings gives the host's environment, the folders that it shares, and the lab_* variables.
set -e
lab=/run/rdmalab

# Not every build of busybox prefers its own applets to the host's programs.
for applet in cp hostname insmod ln ls mkdir mount reboot sleep uname; do
    eval "$applet() { \$busybox $applet \"\$@\"; }"
done

# add_share TAG FOLDER: the guest's writes to it stay in the guest's memory.
add_share() {
    mkdir -p "/shares/$1" "/scratch/$1/upper" "/scratch/$1/work" "/merged$2"
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 "$1" "/shares/$1"
    mount -t overlay -o "lowerdir=/shares/$1,upperdir=/scratch/$1/upper,workdir=/scratch/$1/work" \
        root "/merged$2"
}

add_link() {
    ln -s "$1" "/merged$2"
}

# protect_share TAG FOLDER
protect_share() {
    case $2 in
    /tmp | /var/tmp | /run | /dev | /dev/* | /proc | /proc/* | /sys | /sys/*) ;;
    *) mount -o remount,bind,ro "$2" ;;
    esac
}

# shellcheck disable=SC2154
enter_host_files() {
    for module in /modules/*; do
        if [ -e "$module" ]; then insmod "$module"; fi
    done
    mkdir /scratch /merged
    mount -t tmpfs -o mode=755 scratch /scratch
    mount -t tmpfs -o mode=755 root /merged
    each_share add_share
    each_link add_link
    cp -a /copies/. /merged
    for folder in /proc /sys /dev/shm /tmp /var/tmp "$lab_folder"; do mkdir -p "/merged$folder"; done
    mkdir -p /merged$lab
    mount -t tmpfs -o mode=755 lab /merged$lab
    cp -r /busybox /init /settings /programs /merged$lab
    exec $busybox switch_root /merged $lab/busybox sh $lab/init furnish
}

# A bind mount keeps its own flags when the root becomes read-only.
bind() {
    mkdir -p "$2"
    mount -o rbind "$1" "$2"
}

# The host's programs are for another architecture, so those of $lab_root take their place.
# shellcheck disable=SC2154
replace_programs() {
    for folder in bin sbin lib usr; do
        if [ ! -L /$folder ]; then
            bind "$lab_root/usr/${folder#usr}" /$folder
            replaced="$replaced /$folder"
        fi
    done
}

# shellcheck disable=SC2154
furnish() {
    replaced=
    if [ -n "$lab_root" ]; then replace_programs; fi
    mkdir $lab/bin
    ln -s "$lab_tracer" $lab/bin/rdmatrace
    ln -s "$lab_agent" $lab/bin/rdmalab
    bind "$lab_modules" "/lib/modules/$(uname -r)"
    mkdir -p /boot
    ln -sf "$lab_image" "/boot/vmlinuz-$(uname -r)"
    bind /dev/shm $lab/shm
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t devtmpfs dev /dev
    bind $lab/shm /dev/shm
    mkdir /dev/pts
    mount -t devpts devpts /dev/pts
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    mount -t tracefs tracefs /sys/kernel/tracing
    mount -t debugfs debugfs /sys/kernel/debug
    mount -t bpf bpf /sys/fs/bpf
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo +rdma >/sys/fs/cgroup/cgroup.subtree_control

    for folder in /tmp /var/tmp /run; do bind $folder $folder; done
    case $lab_folder in
    /tmp/* | /var/tmp/* | /run/* | /dev/shm/*)
        bind "$lab_folder" "$lab_folder"
        mount -o remount,bind,ro "$lab_folder"
        ;;
    esac
    each_share protect_share
    for folder in $replaced /; do mount -o remount,bind,ro "$folder"; done

    # As on a host that is set up for RDMA.
    # shellcheck disable=SC3045
    ulimit -l unlimited && ulimit -H -n 524288
    hostname lab
}

# shellcheck disable=SC2154
serve() {
    cd "$lab_folder"
    until port=$(ls /dev/vport* 2>/dev/null); do sleep 0.01; done
    # This shell stays as the first process, to reap orphans.
    (export_host_environment && exec "$lab_agent" agent <>"$port" >&0)
}

trap 'echo "rdmalab: the agent ended with status $?"; reboot -f' EXIT
if [ "${1-}" = furnish ]; then
    # shellcheck source=/dev/null
    . $lab/settings
    busybox=$lab/busybox
    furnish
    serve
else
    # shellcheck source=/dev/null
    . /settings
    busybox=/busybox
    enter_host_files
fi
