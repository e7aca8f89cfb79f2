#!/busybox sh
# shellcheck shell=dash
# The guest's first process, in two stages: in the initramfs, then on the host's files.
# /settings gives the host's environment and the lab_* variables.
set -e
lab=/run/rdmalab

# Not every build of busybox prefers its own applets to the host's programs.
for applet in cp hostname insmod ln ls mkdir mount reboot sleep uname; do
    eval "$applet() { \$busybox $applet \"\$@\"; }"
done

enter_host_files() {
    for module in /modules/*; do
        if [ -e "$module" ]; then insmod "$module"; fi
    done
    mkdir /host /scratch /merged
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
    mount -t tmpfs -o mode=755 scratch /scratch
    mkdir /scratch/upper /scratch/work
    mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /merged
    mkdir -p /merged$lab
    mount -t tmpfs -o mode=755 lab /merged$lab
    cp /busybox /init /settings /merged$lab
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
    busybox=/busybox
    enter_host_files
fi
