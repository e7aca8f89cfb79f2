//! Whether the kernel preempts its own code, and with it fexit programs.

use super::files::text;

/// Whether the running kernel is fully or lazily preemptible. `false` if that cannot be told.
pub fn is_full() -> bool {
    let read = |path: &str| text(path).unwrap_or_default();
    let config = || {
        read(&format!(
            "/boot/config-{}",
            read("/proc/sys/kernel/osrelease")
        ))
    };
    decide(
        &read("/proc/sys/kernel/version"),
        &read("/sys/kernel/debug/sched/preempt"),
        &read("/proc/cmdline"),
        config,
    )
}

/// `modes` lists those of a dynamic kernel, with the current one in brackets.
fn decide(version: &str, modes: &str, arguments: &str, config: impl FnOnce() -> String) -> bool {
    let is_built = |model| version.split_whitespace().any(|word| word == model);
    if !is_built("PREEMPT_DYNAMIC") {
        return is_built("PREEMPT") || is_built("PREEMPT_RT");
    }
    let current = modes.split(['(', ')']).nth(1);
    let asked = || {
        arguments
            .rsplit(' ')
            .find_map(|word| word.strip_prefix("preempt="))
    };
    match current.or_else(asked) {
        Some(mode) => ["full", "lazy"].contains(&mode),
        None => config()
            .lines()
            .any(|line| ["CONFIG_PREEMPT=y", "CONFIG_PREEMPT_LAZY=y"].contains(&line)),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_most_current_source_decides() {
        let dynamic = "#1 SMP PREEMPT_DYNAMIC Debian";
        for (version, modes, arguments, config, is_full) in [
            ("#1 SMP Debian", "", "preempt=full", "", false),
            ("#1 SMP PREEMPT Debian", "", "", "", true),
            ("#1 SMP PREEMPT_RT Debian", "", "", "", true),
            (dynamic, "none (voluntary) full", "preempt=full", "", false),
            (dynamic, "full (lazy)", "", "", true),
            (dynamic, "", "ro preempt=none", "CONFIG_PREEMPT=y", false),
            (dynamic, "", "ro", "CONFIG_PREEMPT_LAZY=y", true),
            (dynamic, "", "ro", "CONFIG_PREEMPT_VOLUNTARY=y", false),
        ] {
            let found = super::decide(version, modes, arguments, || config.into());
            assert_eq!(found, is_full, "{version} {modes} {arguments} {config}");
        }
    }
}
