//! The sources of the probe and of the worker are carried inside the binary, so a change to them must rebuild it.

fn main() {
    println!("cargo::rerun-if-changed=python");
    println!("cargo::rerun-if-changed=../worker");
}
