//! Gives a measuring process the same number of variables, whoever started rdmalab.
//!
//! A tracer may read each variable of a process that opens a device, to learn its job. That cost
//! would otherwise depend on the user's shell, or on the CI service.

use std::{env, ffi::OsStr, process::Command};

/// About as many as a login shell has.
const COUNT: usize = 56;
/// The variables that start so can decide which libraries are loaded, and what those do.
const HEEDED: [&str; 5] = ["LD_", "IBV_", "RDMAV_", "VERBS_", "MLX5_"];

/// Keeps the variables that are set on `command` and those that the libraries heed, and fills up the rest.
pub(super) fn make_steady(command: &mut Command) {
    let is_heeded = |name: &OsStr| {
        (HEEDED.iter()).any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    let mut kept = Vec::from_iter(env::vars_os().filter(|(name, _)| is_heeded(name)));
    let own = command.get_envs();
    kept.extend(own.filter_map(|(name, value)| Some((name.into(), value?.into()))));
    let fillers = (kept.len()..COUNT).map(|number| (format!("RDMALAB_FILLER_{number}"), "1"));
    command.env_clear().envs(kept).envs(fillers);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cargos_many_variables_do_not_reach_the_process() {
        let mut command = Command::new("/usr/bin/env");
        make_steady(command.env("RDMALAB_DEVICE", "rxe0"));
        let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
        assert_eq!(printed.lines().count(), COUNT);
        assert!(printed.contains("RDMALAB_DEVICE=rxe0") && !printed.contains("CARGO_PKG"));
    }
}
