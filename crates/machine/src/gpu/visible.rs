//! Which of NVML's GPUs CUDA shows to a process, and in what order.

use std::cmp::Reverse;

use orchestrate_core::hardware::Gpu;

/// `all` is in NVML's order, which is the bus's. `find_instance` looks up a MIG instance.
pub fn select(
    mut all: Vec<Gpu>,
    list: Option<&str>,
    by_bus: bool,
    find_instance: impl Fn(&str) -> Option<Gpu>,
) -> Vec<Gpu> {
    if !by_bus {
        // A guess at CUDA's order, for unlike models where it could not be asked.
        all.sort_by_key(|gpu| {
            let capability = gpu.compute_capability.as_deref().unwrap_or_default();
            Reverse(capability.replace('.', "").parse::<u32>().unwrap_or(0))
        });
    }
    let Some(list) = list else { return all };
    let find = |name: &str| match name.parse::<usize>() {
        Ok(index) => all.get(index).cloned(),
        Err(_) if name.starts_with("MIG-") => find_instance(name),
        Err(_) if name.is_empty() => None,
        Err(_) => {
            let mut matching = all.iter().filter(|gpu| gpu.uuid.starts_with(name));
            match (matching.next(), matching.next()) {
                (Some(only), None) => Some(only.clone()),
                _ => None,
            }
        }
    };
    // As in CUDA, the list ends at the first entry that names no GPU.
    list.split(',').map(str::trim).map_while(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuids(list: Option<&str>, by_bus: bool) -> Vec<String> {
        let gpu = |uuid: &str, cc: &str| Gpu {
            uuid: uuid.into(),
            compute_capability: Some(cc.into()),
            ..Gpu::default()
        };
        let all = vec![
            gpu("GPU-aa", "7.5"),
            gpu("GPU-ab", "9.0"),
            gpu("GPU-c", "9.0"),
        ];
        select(all, list, by_bus, |uuid| Some(gpu(uuid, "9.0")))
            .into_iter()
            .map(|gpu| gpu.uuid)
            .collect()
    }

    #[test]
    fn follows_cuda() {
        assert_eq!(uuids(None, true), ["GPU-aa", "GPU-ab", "GPU-c"]);
        assert_eq!(uuids(None, false), ["GPU-ab", "GPU-c", "GPU-aa"]);
        assert_eq!(uuids(Some("2, 0"), true), ["GPU-c", "GPU-aa"]);
        assert_eq!(uuids(Some("1,7,0"), true), ["GPU-ab"]);
        assert_eq!(uuids(Some("GPU-ab,MIG-x"), true), ["GPU-ab", "MIG-x"]);
        for hidden in ["", "-1", "GPU-a"] {
            assert!(uuids(Some(hidden), true).is_empty(), "{hidden}");
        }
    }
}
