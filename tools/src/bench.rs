//! The `shardbridge-bench` command.

fn main() -> std::process::ExitCode {
    shardbridge_bench::main()
}
