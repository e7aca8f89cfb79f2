//! QEMU's command line.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
        unix::fs::FileTypeExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rdmalab_kernel::{Arch, find_program};
use rdmalab_os::child::Preparation;
use rdmalab_protocol::{Accelerator, Clock, Context, Machine, Result};

use crate::{board::Board, monitor, place::LinkEnd, tsc};

/// A panic or an oops reboots at once, which ends QEMU. Warnings and worse reach the console.
const KERNEL_ARGUMENTS: &str = "loglevel=5 panic=-1 oops=panic dummy.numdummies=0";
/// An idle guest's clock leaps, which these watchdogs would take for a stall.
const INSTRUCTION_CLOCK_ARGUMENTS: &str = "rcupdate.rcu_cpu_stall_suppress=1 \
     sysctl.kernel.hung_task_timeout_secs=0 nowatchdog";
/// One CPU would get slabs so small that a verb's cost moves with the room left in them. A kprobe's
/// cost depends on its place in a table that is hashed by address.
const STEADY_COST_ARGUMENTS: &str = "slub_min_objects=64 nokaslr";
/// `readonly` is enforced by QEMU, so that not even the guest's kernel can write.
const HOST_FILES: &str = "local,security_model=none,readonly=on,multidevs=remap";

/// The emulator's program.
pub struct Qemu {
    program: PathBuf,
    pub(crate) arch: Arch,
    pub version: String,
}

/// What a guest boots from, and where its console goes.
pub struct Files<'a> {
    pub image: &'a Path,
    pub initramfs: &'a File,
    /// The host's folders that it can read. The tag of each is `host` and its place.
    pub shares: &'a [PathBuf],
    pub console: &'a File,
    pub link: Option<&'a LinkEnd>,
    pub kernel_args: &'a [String],
    pub gdb: Option<&'a Path>,
    /// QEMU's end of a socket for its monitor.
    pub monitor: Option<BorrowedFd<'a>>,
    /// The state of a saved guest, which takes the place of a boot.
    pub state: Option<&'a File>,
}

impl Qemu {
    /// Finds the one for this machine's architecture.
    pub fn find() -> Result<Self> {
        Self::for_arch(Arch::HOST)
    }

    /// Looks for it on the PATH, and asks its version.
    pub fn for_arch(arch: Arch) -> Result<Self> {
        let name = format!("qemu-system-{}", arch.machine());
        let program =
            find_program(&name, Board::of(arch).package).map_err(crate::error::kernel_error)?;
        let output = Command::new(&program).arg("--version").output();
        let output = output.or_cannot_run(program.display())?;
        let banner = String::from_utf8_lossy(&output.stdout);
        let mut words = banner.split_whitespace().skip_while(|w| *w != "version");
        Ok(Self {
            program,
            arch,
            version: words.nth(1).unwrap_or("unknown").into(),
        })
    }

    /// The agent's port is the command's standard input and output.
    pub fn command(
        &self,
        machine: Machine,
        accelerator: Accelerator,
        files: &Files,
    ) -> io::Result<Command> {
        let board = Board::of(self.arch);
        let mut qemu = Command::new(&self.program);
        qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        qemu.args([
            "-machine",
            board.machine,
            "-display",
            "none",
            "-nic",
            "none",
        ]);
        // Without ACPI the firmware lists one CPU for each socket.
        qemu.args(["-smp", &format!("{0},sockets={0}", machine.cpus)]);
        qemu.args(["-m", &machine.memory_mib.to_string()]);
        qemu.args(match accelerator {
            Accelerator::Kvm => ["-accel", "kvm", "-cpu", "host"],
            // A thread for each CPU has the race that `stale_code` describes, so only a measurement
            // of scaling gets that.
            _ if machine.is_parallel => ["-accel", "tcg,thread=multi", "-cpu", board.emulated_cpu],
            _ => ["-accel", "tcg,thread=single", "-cpu", board.emulated_cpu],
        });
        let mut arguments = format!("{} {KERNEL_ARGUMENTS}", board.arguments);
        if accelerator == Accelerator::Tcg && self.arch == Arch::Amd64 {
            arguments += &format!(" tsc_early_khz={}", tsc::khz(machine.clock));
        }
        if machine.clock == Clock::Instructions {
            qemu.args(["-icount", "shift=0,sleep=off"]);
            arguments = format!("{arguments} {INSTRUCTION_CLOCK_ARGUMENTS}");
            arguments.extend(
                board
                    .instruction_clock_arguments
                    .iter()
                    .filter(|_| machine.cpus == 1)
                    .flat_map(|argument| [" ", argument]),
            );
        }
        if machine.checks_memory {
            // On two CPUs one of them can also free a packet under the other.
            let packets = if machine.cpus > 1 { ",skbuff_*" } else { "" };
            arguments += &format!(" slub_debug=FZP,kmalloc-*{packets}");
        } else if machine.clock == Clock::Instructions {
            arguments = format!("{arguments} {STEADY_COST_ARGUMENTS}");
        }
        // Last, so that they override ours.
        arguments.extend(
            files
                .kernel_args
                .iter()
                .flat_map(|argument| [" ", argument]),
        );
        qemu.arg("-kernel").arg(files.image);
        let initramfs = format!("/proc/self/fd/{}", inherit(&mut qemu, files.initramfs)?);
        qemu.args(["-initrd", &initramfs, "-append", &arguments]);

        let console = inherit(&mut qemu, files.console)?;
        let console = format!("file,id=console,append=on,path=/proc/self/fd/{console}");
        qemu.args(["-chardev", &console, "-serial", "chardev:console"]);
        if let Some(link) = files.link {
            // Datagrams need no connection, so either guest may start, or start again, at any time.
            let socket = |side| link.socket(side).display().to_string().replace(',', ",,");
            let (local, remote) = (socket(link.side), socket(3 - link.side));
            let ends =
                format!("local.type=unix,local.path={local},remote.type=unix,remote.path={remote}");
            qemu.args(["-netdev", &format!("dgram,id=link,{ends}")]);
            qemu.args([
                "-device",
                &format!(
                    "virtio-net-pci,netdev=link,romfile=,mac=02:00:00:00:00:0{}",
                    link.side
                ),
            ]);
        }
        if let Some(socket) = files.gdb {
            // QEMU would remove whatever is there.
            if socket
                .symlink_metadata()
                .is_ok_and(|stat| !stat.file_type().is_socket())
            {
                return Err(io::Error::other(format!(
                    "{} exists, and is not a socket",
                    socket.display()
                )));
            }
            let path = socket.display().to_string().replace(',', ",,");
            qemu.args([
                "-chardev",
                &format!("socket,id=gdb,server=on,wait=off,path={path}"),
            ]);
            qemu.args(["-gdb", "chardev:gdb"]);
        }
        if let Some(socket) = files.monitor {
            let socket = format!("socket,id=monitor,fd={}", inherit(&mut qemu, socket)?);
            qemu.args(["-chardev", &socket, "-mon", "chardev=monitor,mode=control"]);
        }
        if let Some(state) = files.state {
            qemu.args([
                "-incoming",
                &format!("exec:cat {}", monitor::path_of(state)),
            ]);
        }
        for (place, folder) in files.shares.iter().enumerate() {
            let path = folder.display().to_string().replace(',', ",,");
            qemu.args([
                "-fsdev",
                &format!("{HOST_FILES},id=host{place},path={path}"),
            ]);
            let device = format!("virtio-9p-pci,fsdev=host{place},mount_tag=host{place}");
            qemu.args(["-device", &device]);
        }
        qemu.args(["-chardev", "stdio,id=agent,signal=off"]);
        qemu.args(["-device", "virtio-serial-pci,max_ports=2"]);
        qemu.args(["-device", "virtserialport,chardev=agent"]);
        Ok(qemu)
    }
}

/// Gives the command a descriptor, and returns its number.
fn inherit(command: &mut Command, file: impl AsFd) -> io::Result<RawFd> {
    let descriptor = file.as_fd().try_clone_to_owned()?;
    let number = descriptor.as_raw_fd();
    Preparation::Inherit(descriptor).add_to(command);
    Ok(number)
}
