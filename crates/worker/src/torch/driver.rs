//! Asks the NVIDIA driver which GPU is visible, without libtorch. That tells "no GPU" from "a GPU that
//! libtorch cannot use", and spares a machine with no GPU the loading of the CUDA libraries.

use std::ffi::{c_int, c_uint};

use anyhow::{Result, ensure};
use libloading::Library;

const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;

/// The first GPU that `CUDA_VISIBLE_DEVICES` leaves visible.
#[derive(Clone, Copy)]
pub struct Gpu {
    pub total_bytes: usize,
    pub has_bf16: bool,
}

pub fn visible_gpu() -> Result<Option<Gpu>> {
    // SAFETY: the signatures are those of the CUDA driver API, and the library is never unloaded.
    unsafe {
        let Ok(driver) = Library::new("libcuda.so.1") else {
            return Ok(None);
        };
        let driver = Box::leak(Box::new(driver));
        let init = driver.get::<extern "C" fn(c_uint) -> c_int>(b"cuInit")?;
        match init(0) {
            NO_DEVICE | STUB_LIBRARY => return Ok(None),
            code => check("cuInit", code)?,
        }
        let get = driver.get::<extern "C" fn(&mut c_int, c_int) -> c_int>(b"cuDeviceGet")?;
        let total =
            driver.get::<extern "C" fn(&mut usize, c_int) -> c_int>(b"cuDeviceTotalMem_v2")?;
        let attribute = driver
            .get::<extern "C" fn(&mut c_int, c_int, c_int) -> c_int>(b"cuDeviceGetAttribute")?;

        let (mut device, mut total_bytes, mut major) = (0, 0, 0);
        check("cuDeviceGet", get(&mut device, 0))?;
        check("cuDeviceTotalMem", total(&mut total_bytes, device))?;
        check(
            "cuDeviceGetAttribute",
            attribute(&mut major, COMPUTE_CAPABILITY_MAJOR, device),
        )?;
        Ok(Some(Gpu {
            total_bytes,
            has_bf16: major >= 8,
        }))
    }
}

fn check(call: &str, code: c_int) -> Result<()> {
    ensure!(
        code == 0,
        "the NVIDIA driver answered {call} with error {code}"
    );
    Ok(())
}
