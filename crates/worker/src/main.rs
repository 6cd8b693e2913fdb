//! The `orchestrate-worker` binary: the library, with the built-in models and data.

fn main() {
    orchestrate_worker::run(orchestrate_worker::built_in)
}
