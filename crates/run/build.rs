//! Compiles `preload/keep_probe.rs` into the library that `launch/python.rs` embeds.

use std::env;
use std::process::Command;

const SOURCE: &str = "preload/keep_probe.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let given = |name| env::var(name).expect("cargo sets it");
    let status = Command::new(given("RUSTC"))
        .args([SOURCE, "--crate-type=cdylib", "--edition=2024"])
        .args(["-O", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["--target", &given("TARGET"), "--out-dir", &given("OUT_DIR")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "rustc could not compile {SOURCE}"
    );
}
