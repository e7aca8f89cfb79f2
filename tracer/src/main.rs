fn main() -> std::process::ExitCode {
    rdmatrace::main()
}
