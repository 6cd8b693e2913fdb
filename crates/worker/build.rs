//! Compiles the C++ shim, and points this package's binaries at the libtorch that they were built with.

use std::env;
use std::path::PathBuf;

fn main() {
    let lib = PathBuf::from(
        env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's lib folder"),
    );
    let include = lib.with_file_name("include");
    let abi = env::var("LIBTORCH_CXX11_ABI").unwrap_or_else(|_| "1".to_owned());
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .flag(format!("-isystem{}", include.display()))
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .file("src/torch/shim.cpp")
        .file("src/torch/profiler.cpp")
        .compile("orchestrate_shim");

    // New dtags make this a RUNPATH, which LD_LIBRARY_PATH overrides; an RPATH would win over it.
    let link_arg = format!("-Wl,--enable-new-dtags,-rpath,{}", lib.display());
    println!("cargo::rustc-link-arg={link_arg}");
    // Link arguments do not reach dependents, so their build scripts get it as DEP_ORCHESTRATE_WORKER_LINK_ARG.
    println!("cargo::metadata=link_arg={link_arg}");
    for file in ["shim.cpp", "profiler.cpp", "guarded.h"] {
        println!("cargo::rerun-if-changed=src/torch/{file}");
    }
    println!("cargo::rerun-if-env-changed=LIBTORCH_CXX11_ABI");
}
