fn main() -> std::process::ExitCode {
    loadline::main()
}
