//! The system calls that aya does not make for us.

use std::{
    ffi::CStr,
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use aya_obj::{
    Function,
    generated::{
        PERF_FLAG_FD_CLOEXEC, bpf_attr, bpf_btf_info, bpf_cmd, bpf_prog_info, bpf_prog_type,
        perf_event_attr, perf_type_id,
    },
};

nix::ioctl_write_int_bad!(
    perf_event_set_bpf,
    nix::request_code_write!(b'$', 8, size_of::<u32>())
);

fn blank() -> bpf_attr {
    // SAFETY: every member of the union is plain integers, and the kernel wants unused ones zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
/// Each address in `attr` must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<libc::c_long> {
    // SAFETY: `attr` has the size given, and the caller vouches for its contents.
    let result = unsafe {
        libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw mut *attr,
            size_of::<bpf_attr>(),
        )
    };
    Ok(nix::errno::Errno::result(result)?)
}

/// # Safety
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn bpf_open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `attr`, and nothing else owns the new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

pub(crate) fn load_btf(bytes: &[u8]) -> io::Result<OwnedFd> {
    let mut attr = blank();
    attr.__bindgen_anon_7.btf = bytes.as_ptr() as u64;
    attr.__bindgen_anon_7.btf_size = bytes.len() as u32;
    // SAFETY: the only address is that of `bytes`, given with its length.
    unsafe { bpf_open(bpf_cmd::BPF_BTF_LOAD, &mut attr) }
}

/// The kernel's own BTF object for `module`.
pub(crate) fn open_module_btf(module: &str) -> io::Result<OwnedFd> {
    let mut id = 0;
    loop {
        let mut attr = blank();
        attr.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: the command takes no address, and fills `next_id` in this member.
        id = unsafe {
            bpf(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut attr)?;
            attr.__bindgen_anon_6.next_id
        };
        let mut attr = blank();
        attr.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: the command takes no address.
        let fd = match unsafe { bpf_open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut attr) } {
            Err(gone) if gone.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        let mut name = [0u8; 64];
        let mut info = bpf_btf_info {
            btf: 0,
            btf_size: 0,
            id: 0,
            name: name.as_mut_ptr() as u64,
            name_len: name.len() as u32,
            kernel_btf: 0,
        };
        let mut attr = blank();
        attr.info.bpf_fd = fd.as_raw_fd() as u32;
        attr.info.info = (&raw mut info) as u64;
        attr.info.info_len = size_of_val(&info) as u32;
        // SAFETY: `info` and `name` are writable for the lengths given.
        unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
        let name = CStr::from_bytes_until_nul(&name).map(CStr::to_bytes);
        if info.kernel_btf != 0 && name == Ok(module.as_bytes()) {
            return Ok(fd);
        }
    }
}

/// What a trampoline program is verified against.
pub(crate) struct Target<'a> {
    pub attach_type: u32,
    pub function_id: u32,
    pub module_btf: Option<BorrowedFd<'a>>,
}

/// What will run a program.
#[derive(Clone, Copy)]
pub(crate) enum Runner<'a> {
    Kprobe,
    Trampoline(&'a Target<'a>),
    /// A tracepoint, or [`run_program`].
    RawTracepoint,
}

/// Loads a program. An empty `log` asks for none.
pub(crate) fn load_program(
    function: &Function,
    license: &CStr,
    program_btf: BorrowedFd<'_>,
    runner: Runner<'_>,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let functions = function.func_info.func_info_bytes();
    let mut attr = blank();
    // SAFETY: all zero is a valid value of this member.
    let load = unsafe { &mut attr.__bindgen_anon_3 };
    load.prog_type = match runner {
        Runner::Kprobe => bpf_prog_type::BPF_PROG_TYPE_KPROBE,
        Runner::Trampoline(_) => bpf_prog_type::BPF_PROG_TYPE_TRACING,
        Runner::RawTracepoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
    } as u32;
    load.insns = function.instructions.as_ptr() as u64;
    load.insn_cnt = function.instructions.len() as u32;
    load.license = license.as_ptr() as u64;
    load.prog_btf_fd = program_btf.as_raw_fd() as u32;
    load.func_info = functions.as_ptr() as u64;
    load.func_info_rec_size = function.func_info_rec_size as u32;
    load.func_info_cnt = function.func_info.func_info.len() as u32;
    let room = load.prog_name.len() - 1;
    for (to, from) in load.prog_name[..room].iter_mut().zip(function.name.bytes()) {
        *to = from as _;
    }
    if let Runner::Trampoline(target) = runner {
        load.expected_attach_type = target.attach_type;
        load.attach_btf_id = target.function_id;
        load.__bindgen_anon_1.attach_btf_obj_fd =
            target.module_btf.map_or(0, |fd| fd.as_raw_fd() as u32);
    }
    if !log.is_empty() {
        load.log_level = 1;
        load.log_buf = log.as_mut_ptr() as u64;
        load.log_size = log.len() as u32;
    }
    // SAFETY: each address is that of a live buffer, given with its length.
    unsafe { bpf_open(bpf_cmd::BPF_PROG_LOAD, &mut attr) }
}

/// Runs a program once on `context`, with preemption off, and returns its result.
pub(crate) fn run_program(program: BorrowedFd<'_>, context: &[u8]) -> io::Result<u32> {
    let mut attr = blank();
    attr.test.prog_fd = program.as_raw_fd() as u32;
    attr.test.ctx_in = context.as_ptr() as u64;
    attr.test.ctx_size_in = context.len() as u32;
    // SAFETY: the only address is that of `context`, given with its length, and the command fills
    // `retval` in this member.
    unsafe { bpf(bpf_cmd::BPF_PROG_TEST_RUN, &mut attr).map(|_| attr.test.retval) }
}

/// How often the kernel has not run a program because BPF was busy on that CPU.
pub(crate) fn recursion_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: the structure is plain integers.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    let mut attr = blank();
    attr.info.bpf_fd = program.as_raw_fd() as u32;
    attr.info.info = (&raw mut info) as u64;
    attr.info.info_len = size_of_val(&info) as u32;
    // SAFETY: `info` is writable for the length given, and holds no address.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
    Ok(info.recursion_misses)
}

pub(crate) fn attach_raw_tracepoint(program: BorrowedFd<'_>, name: &CStr) -> io::Result<OwnedFd> {
    let mut attr = blank();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    attr.raw_tracepoint.name = name.as_ptr() as u64;
    // SAFETY: the only address is that of `name`, which ends in a zero.
    unsafe { bpf_open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

pub(crate) fn attach_trampoline(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attr = blank();
    attr.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
    // SAFETY: no address is set.
    unsafe { bpf_open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attr) }
}

/// Arms the trace event `id` until the descriptor closes. The program runs on every CPU.
pub(crate) fn attach_trace_event(program: BorrowedFd<'_>, id: u64) -> io::Result<OwnedFd> {
    // SAFETY: the structure is plain integers.
    let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
    attr.type_ = perf_type_id::PERF_TYPE_TRACEPOINT as u32;
    attr.size = size_of_val(&attr) as u32;
    attr.config = id;
    // SAFETY: `attr` is live and states its size; the new descriptor has no other owner.
    unsafe {
        let fd = libc::syscall(
            libc::SYS_perf_event_open,
            &raw const attr,
            -1,
            0,
            -1,
            PERF_FLAG_FD_CLOEXEC,
        );
        let event = OwnedFd::from_raw_fd(nix::errno::Errno::result(fd)? as i32);
        perf_event_set_bpf(event.as_raw_fd(), program.as_raw_fd() as _)?;
        Ok(event)
    }
}

/// Takes a write lease on an open file, so that whoever else opens it waits until this one closes.
pub(crate) fn lease(file: BorrowedFd<'_>) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // The kernel signals the holder when someone waits. SIGURG is ignored, and SIGIO would kill it.
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_WRLCK)] {
        // SAFETY: neither command takes a pointer.
        nix::errno::Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), command, argument) })?;
    }
    Ok(())
}

/// Gives freed heap back to the kernel. Parsing BTF takes many times what tracing does.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}
