//! The machine that QEMU models for each architecture.

use rdmalab_kernel::Arch;

/// What differs in QEMU's command line between architectures.
pub(crate) struct Board {
    /// The Debian package that has the emulator.
    pub package: &'static str,
    pub machine: &'static str,
    /// A fixed model, so that libraries choose the same code on every host.
    pub emulated_cpu: &'static str,
    /// What this board adds to the kernel's command line.
    pub arguments: &'static str,
    /// What it adds for one CPU on the instruction clock.
    pub instruction_clock_arguments: &'static [&'static str],
}

const PC: Board = Board {
    package: "qemu-system-x86",
    machine: "pc,acpi=off",
    // It has what distributions ask for, and not AVX, which is slow to emulate.
    emulated_cpu: "Nehalem",
    // A busy host must not make the guest distrust its timers.
    arguments: "console=ttyS0 reboot=t no_timer_check tsc=reliable",
    // Calibrating the APIC timer spins on PAUSE, which takes this clock 20 s. One CPU can use the PIT.
    instruction_clock_arguments: &["noapictimer"],
};

const VIRT: Board = Board {
    package: "qemu-system-arm",
    machine: "virt,gic-version=max",
    // Like Grace it has pointer authentication, BTI and LSE atomics, for which the kernel patches
    // its code. Arm's own signing algorithm and SVE are slow to emulate.
    emulated_cpu: "max,pauth-impdef=on,sve=off",
    arguments: "console=ttyAMA0",
    instruction_clock_arguments: &[],
};

impl Board {
    pub(crate) fn of(arch: Arch) -> &'static Self {
        match arch {
            Arch::Amd64 => &PC,
            Arch::Arm64 => &VIRT,
        }
    }
}
