fn main() -> std::process::ExitCode {
    rdmalab::main()
}
