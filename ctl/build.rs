//! Builds the shared libraries that the binary carries, always optimised and for the same target.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// `gpuwatch_record::DRIVER_LINK`.
const DRIVER_LINK: &str = "libgpuwatch-driver.so";
const PROFILE: &str = "carried";

fn main() {
    let out = PathBuf::from(variable("OUT_DIR"));
    for source in ["fence", "record", "recorder", "stacks"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    println!("cargo::rerun-if-changed=../Cargo.lock");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");

    let driver = out.join(DRIVER_LINK);
    if are_libraries_wanted() {
        build_empty_library(&driver);
    }
    let recorder_arguments = [
        "-Wl,-soname,libcuda.so.1".to_owned(),
        // Whatever the recorder does not define, a program finds in this dependency.
        "-Wl,--no-as-needed".to_owned(),
        driver.display().to_string(),
        "-Wl,-rpath,$ORIGIN".to_owned(),
        // Its exit and fork handlers must outlive a dlclose.
        "-Wl,-z,nodelete".to_owned(),
        // Its hooks' addresses must be its own, even where another library defines the same names.
        "-Wl,-Bsymbolic".to_owned(),
    ];
    build_library("gpuwatch-recorder", &recorder_arguments, &out);
    build_library("gpuwatch-fence", &[], &out);
}

/// Clippy runs nothing, and the driver works only with glibc. Without the libraries, their files are empty.
fn are_libraries_wanted() -> bool {
    let is_static = variable("CARGO_CFG_TARGET_FEATURE").split(',').any(|feature| feature == "crt-static");
    env::var_os("CLIPPY_ARGS").is_none() && variable("CARGO_CFG_TARGET_ENV") == "gnu" && !is_static
}

/// Leaves the package's library at `OUT_DIR/PACKAGE.so`.
fn build_library(package: &str, link_arguments: &[String], out: &Path) {
    let result = out.join(format!("{package}.so"));
    if !are_libraries_wanted() {
        return std::fs::write(result, []).expect("OUT_DIR can be written");
    }
    // The outer cargo holds the lock on its own folders.
    let folder = out.join("build");
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.env("CARGO_TARGET_DIR", &folder).env("CARGO_BUILD_BUILD_DIR", &folder).env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo.args(["rustc", "--lib", "--crate-type=cdylib", "--package", package, "--profile", PROFILE]);
    // The outer cargo has checked the compiler's version, or was told not to.
    cargo.args(["--ignore-rust-version", "--target", &target, "--"]).args(linker_option());
    cargo.args(link_arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    run(&mut cargo);
    let built = folder.join(target).join(PROFILE).join(format!("lib{}.so", package.replace('-', "_")));
    std::fs::copy(built, result).expect("cargo has built the library");
}

/// Linking against it gives another library a dependency of that name.
fn build_empty_library(path: &Path) {
    if path.exists() {
        return;
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["-", "--crate-type=cdylib", "--target", &variable("TARGET"), "-o"]).arg(path).stdin(Stdio::null());
    run(rustc.args(linker_option()).arg(format!("-Clink-arg=-Wl,-soname,{DRIVER_LINK}")));
}

fn linker_option() -> Option<String> {
    env::var("RUSTC_LINKER").ok().map(|linker| format!("-Clinker={linker}"))
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}
