//! Two culprits, one of which passes, among tests that share a process.
#![cfg(test)]

use std::ffi::{CStr, CString, c_char, c_void};

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn call(name: &CStr, faults: bool) {
    let path = CString::new(std::env::var("SUITE_KERNELS").unwrap()).unwrap();
    // SAFETY: both functions take at most three integers and return one.
    let function: extern "C" fn(i32, i32, i32) -> i32 = unsafe { std::mem::transmute(dlsym(dlopen(path.as_ptr(), 2), name.as_ptr())) };
    let status = function(0, faults.into(), 0);
    assert!(status == 0, "CUDA error {status}");
}

fn work(faults: bool) {
    call(c"suite_launch", faults);
    call(c"suite_wait", false);
}

fn pause() {
    std::thread::sleep(std::time::Duration::from_millis(300));
}

#[test]
fn add() {
    work(false);
}

#[test]
fn forgets_to_wait() {
    call(c"suite_launch", true);
    pause();
}

#[test]
fn gathers_out_of_bounds() {
    pause();
    work(true);
}

#[test]
fn mul() {
    pause();
    work(false);
}

#[test]
fn plain_failure() {
    assert_eq!("abc".len(), 4);
}

#[test]
fn sub() {
    pause();
    work(false);
}
