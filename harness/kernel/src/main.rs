use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match rdmalab_kernel::cli::Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rdmalab-kernel: {error}");
            ExitCode::from(error.exit_code())
        }
    }
}
