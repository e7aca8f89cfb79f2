fn main() -> std::process::ExitCode {
    rdmalab::cli::main()
}
