//! Asks CUDA in what order it counts the GPUs. It puts the fastest first, by a rule that it does not publish.

use std::ffi::{c_int, c_uint};

use libloading::Library;

/// The UUIDs of the visible GPUs, as NVML writes them. This makes no context, and takes none of their memory.
pub fn visible_uuids() -> Option<Vec<String>> {
    // SAFETY: the signatures are those of the CUDA driver API, and the library is never unloaded.
    unsafe {
        let driver = Box::leak(Box::new(Library::new("libcuda.so.1").ok()?));
        let init = driver.get::<extern "C" fn(c_uint) -> c_int>(b"cuInit");
        let get = driver.get::<extern "C" fn(&mut c_int, c_int) -> c_int>(b"cuDeviceGet");
        let uuid = driver.get::<extern "C" fn(&mut [u8; 16], c_int) -> c_int>(b"cuDeviceGetUuid");
        let (init, get, uuid) = (init.ok()?, get.ok()?, uuid.ok()?);
        let of_ordinal = |ordinal| {
            let (mut device, mut bytes) = (0, [0; 16]);
            (get(&mut device, ordinal) == 0 && uuid(&mut bytes, device) == 0)
                .then(|| written(bytes))
        };
        (init(0) == 0).then(|| (0..).map_while(of_ordinal).collect())
    }
}

fn written(uuid: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]);
    format!("GPU-{}", groups.join("-"))
}
