//! Hands a guest to gdb, with a script that stops it at a finding's fault.

use std::{
    fmt::Write,
    fs,
    path::{self, Path},
    thread,
    time::Duration,
};

use rdmalab_kernel::Kernel;
use rdmalab_lab::{Runner, interrupted};
use rdmalab_protocol::{
    Context, Error, FaultKind, Folder, Probes, Result,
    job::Run,
    sweep::{Locate, Located, Planned},
};
use rdmatrace_kmod::file::Catalogue;

use super::sweeper::Sweeper;

const SCRIPT: &str = "fault.gdb";
/// The script makes this file once its breakpoints are set.
const ATTACHED: &str = "gdb-attached";
/// The injectors pass a record with the fault's stack to these: first the ring, or first the record.
const REPORTS: [(&str, &str); 2] = [
    ("bpf_ringbuf_output", "$rsi"),
    ("bpf_ringbuf_submit", "$rdi"),
];
/// The kernel calls these when it finds something wrong.
const COMPLAINTS: [&str; 4] = ["oops_begin", "__warn", "kasan_report", "panic"];
/// Enough of a record to hold the innermost frames.
const RECORD_WORDS: usize = 24;

/// Returns once gdb has run the script.
pub(super) fn attach(
    socket: &Path,
    sweeper: &Sweeper,
    runner: &mut Runner,
    planned: &Planned,
    folder: &Folder,
) -> Result<()> {
    // The workload's warm-up is slow under breakpoints.
    let control = planned.case.without_fault().trial(Probes::Audit);
    rdmalab_lab::survived(runner.trial(Run::new(control, 0), |_| Ok(()))?)?;
    let names = REPORTS
        .iter()
        .map(|(name, _)| name)
        .chain(&COMPLAINTS)
        .chain(&["_stext"]);
    let located = runner.ask(Locate(names.map(|&name| name.into()).collect()))?;
    let absolute = |path: &Path| path::absolute(path).or_bad_input(path.display());
    let (socket, attached) = (absolute(socket)?, absolute(&folder.path().join(ATTACHED))?);
    let kernel = runner.target()?.kernel().cloned();
    let kernel = kernel.or_bad_input("--gdb needs a guest of the lab")?;
    let mut text = symbols(&kernel, &sweeper.debug_files, &located);
    let _ = writeln!(text, "target remote {}", socket.display());
    for address in COMPLAINTS
        .iter()
        .filter_map(|&name| located.functions.get(name))
    {
        let _ = writeln!(text, "break *{address:#x}");
    }
    let go = format!(
        "shell touch {}\ncontinue\n",
        shell_words::quote(&attached.display().to_string())
    );
    let is_reported = planned.case.fault.has_callee() || planned.case.fault == FaultKind::Function;
    text += &if is_reported {
        to_the_fault(&located, &go)
    } else {
        go
    };
    let _ = fs::remove_file(&attached);
    folder.write(SCRIPT, text + "backtrace\n")?;
    let script = folder.path().join(SCRIPT).display().to_string();
    println!(
        "The guest waits. In another terminal: gdb -x {}",
        shell_words::quote(&script)
    );
    while fs::remove_file(&attached).is_err() {
        if interrupted() {
            return Err(Error::Interrupted);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn symbols(kernel: &Kernel, debug_files: &Catalogue, located: &Located) -> String {
    let quoted = |path: &Path| format!("{:?}", path.display().to_string());
    let mut text =
        String::from("set pagination off\nset confirm off\nset architecture i386:x86-64\n");
    if let Some((vmlinux, start)) = kernel.vmlinux().zip(located.functions.get("_stext")) {
        // Where the kernel is linked to start, before it moves itself.
        let offset = start.wrapping_sub(0xffff_ffff_8100_0000);
        let _ = writeln!(text, "symbol-file -o {offset:#x} {}", quoted(&vmlinux));
    }
    let stripped = Catalogue::of(&[kernel.modules()]);
    for module in &located.modules {
        let files = debug_files
            .files(&module.name)
            .iter()
            .chain(stripped.files(&module.name));
        if let Some(file) = files
            .into_iter()
            .find(|file| file.extension().is_some_and(|end| end == "ko"))
        {
            let kept = [".text", ".data", ".bss", ".rodata"];
            let sections = module
                .sections
                .iter()
                .filter(|(name, _)| kept.iter().any(|start| name.starts_with(start)));
            let sections = String::from_iter(
                sections.map(|(name, address)| format!(" -s {name} {address:#x}")),
            );
            let _ = writeln!(text, "add-symbol-file {}{sections}", quoted(file));
        }
    }
    text
}

/// gdb cannot unwind through BPF code, so it runs on to where the failed call returns into a module.
fn to_the_fault(located: &Located, go: &str) -> String {
    let is_ours = located.modules.iter().map(|module| {
        format!(
            "($at >= {:#x} && $at < {:#x})",
            module.code.start, module.code.end
        )
    });
    let is_ours = Vec::from_iter(is_ours).join(" || ");
    let reports = Vec::from_iter(
        REPORTS
            .iter()
            .filter_map(|(name, register)| Some((located.functions.get(*name)?, register))),
    );
    let mut text = String::from("set $first = $bpnum + 1\nset $record = 0\n");
    reports
        .iter()
        .for_each(|(address, _)| text += &format!("break *{address:#x}\n"));
    text += go;
    for (address, register) in &reports {
        let _ = writeln!(
            text,
            "if $pc == {address:#x}\n  set $record = {register}\nend"
        );
    }
    text + &format!(
        "if $record
  set $word = 0
  while $word < {RECORD_WORDS}
    set $at = ((unsigned long *) $record)[$word++]
    if {is_ours}
      eval \"break *%lu\", $at
    end
  end
  continue
end
eval \"delete %d-%d\", $first, $bpnum
"
    )
}
