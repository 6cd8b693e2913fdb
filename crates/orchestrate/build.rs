//! The probe's sources are carried inside the binary, so a change to them must rebuild it.

fn main() {
    println!("cargo::rerun-if-changed=python");
}
