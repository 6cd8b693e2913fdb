//! The phrases by which each kind of failure shows in a line of output.

use std::sync::LazyLock;

use orchestrate_protocol::status::Cause;
use regex::bytes::{Regex, RegexBuilder};

fn any_of(patterns: &[&str]) -> Regex {
    let pattern = patterns.join("|");
    RegexBuilder::new(&pattern)
        .unicode(false)
        .case_insensitive(true)
        .build()
        .expect("the tests compile every pattern")
}

/// A word that is no part of a name or a path.
const NON_FINITE: &str = r#"(^|[\s(\['"=:,])[-+]?(nans?|infs?|infinite|infinity|non-?finite|not finite|nan/inf|inf/nan)($|[\s)\]'"!,;:]|\.(\s|$))"#;

/// In order: the first kind that matches a line is that line's.
const CAUSE_PATTERNS: &[(Cause, &[&str])] = &[
    // The name that follows may be anything.
    (
        Cause::BadConfig,
        &[r"no module named|unrecognized arguments|^FileNotFoundError"],
    ),
    (
        Cause::Shm,
        &[
            r"bus error",
            r"(insufficient|out of|not enough) shared memory",
            r"unable to (allocate|mmap).{0,40}(shared memory|</torch_)",
            r"(/torch_\d|/dev/shm|\bshm\b|shm_open|shared memory|shmget|posix_fallocate).*no space left",
            r"no space left.*(/dev/shm|\bshm\b|/psm_|shared memory)",
            r"(error|fail|unable|could not).{0,60}(/dev/shm|shared memory segment)",
            r"unable to write to file </torch_",
        ],
    ),
    (
        Cause::OpenFiles,
        &[
            r"too many open files",
            r"items of ancdata",
            r"\bEMFILE\b",
            r"errno 24\b",
            r"too many fds",
        ],
    ),
    // Host allocators that word it as a GPU's would.
    (
        Cause::HostOom,
        &[
            r"DefaultCPUAllocator",
            // 12 is ENOMEM.
            r"posix_memalign.*(\b12 vs 0|returned 12|fail(ed|ure))",
            r"(OOM|out of memory).*(device:CPU|allocator \(?(mkl)?cpu|(gpu|cuda)_host)",
            r"(cudaHostAlloc|cudaMallocHost|cuMemHostAlloc|pinned (host )?memory).{0,40}(fail|out of memory)",
            r"(failed to|could not) alloc.{0,40}(on host|pinned|host memory)",
            r"OUT_OF_HOST_MEMORY|out of host memory",
            r"oom[-_ ]?kill|out-of-memory handler|out of memory: kill|memory cgroup out of memory",
            r"(srun|slurmstepd).*(out of memory|memory limit)|exceeded (job|step) memory limit",
            r"(node|machine) (was |is )?running low on memory|ray\.\S*OutOfMemoryError",
            r"OpenCV.*(insufficient memory|OutOfMemoryError)|java\.lang\.OutOfMemoryError|heap out of memory",
        ],
    ),
    (
        Cause::GpuOom,
        &[
            r"\b(cuda|hip|rocm|gpu|mps|xpu|npu|hpu|tpu|nccl|cudnn|cublas|triton|device|vram|metal|vulkan)\w*\b.{0,60}out[ _-]of[ _-]memory",
            r"out of memory.{0,60}\b(gpu|cuda|device|vram|hbm)",
            r"out_of_memory: CUDA|out[ _]of[ _](device|gpu|video)[ _]memory|ERROR_OUT_OF_MEMORY",
            r"(torch|cuda|cupy)\S*OutOfMemory|^(\S+ )?OutOfMemoryError",
            r"(CU|HIP|ROC|MIOPEN)[A-Z_]*_ALLOC(ATION)?_FAILED|miopenStatusAllocFailed|rocblas_status_memory_error",
            r"cudaErrorMemoryAllocation|hipErrorOutOfMemory|CL_MEM_OBJECT_ALLOCATION_FAILURE",
            r"(cu(da)?|hip)(Malloc|MemAlloc)\w*.{0,30}fail|failed to CUDA (m|c)alloc",
            r"ResourceExhaustedError|RESOURCE_EXHAUSTED.*(memory|allocat)|OOM when allocating",
            r"allocator \(GPU\w*\) ran out of memory|ran out of memory in memory space",
            r"\b(cuda|gpu) oom\b|(insufficient|not enough) (gpu|device|video) memory",
            r"(failed|unable) to allocate.{0,60}\b(on|from) (the )?(device|gpu)|BFCArena.*failed to allocate",
            r"NVML_SUCCESS == r INTERNAL ASSERT FAILED.*CachingAllocator",
            // The usual macro around a CUDA call, as in bitsandbytes. It names no device.
            r"\bError out of memory at line \d+ in file ",
            r"No executable batch size found|Dst tensor is not initialized",
        ],
    ),
    (
        Cause::HostOom,
        &[
            r"MemoryError\b|bad_alloc|\bENOMEM\b",
            r"can(not|'t) allocate memory|memory allocation (of \d+ bytes )?failed",
            r"unable to allocate [\d.]+ [KMGTP]iB|(malloc|realloc) of size \d+ failed",
            r"worker.*(killed by signal: Killed|SIGKILL\(-9\))",
            r"(error|fatal|exception).*(out of memory|not enough memory)|paging file is too small",
        ],
    ),
    (
        Cause::BatchTooLarge,
        &[
            r"32BitIndexMath|32-?bit index|can_use_32bit_indexing",
            r"invalid configuration argument|cudaErrorInvalidConfiguration|CUDA_ERROR_INVALID_CONFIGURATION",
            r"(less|fewer|more|greater|larger) than (INT_MAX|2\^31|2\*\*31)|exceeds? (INT_MAX|2\^31)|(numel|elements|size)\S* <=? .*(INT_MAX|numeric_limits<int)",
            r"(integer|int32|numel|storage size calculation).{0,30}overflow|integer out of range",
            r"batch(es|[ _]size)?\b.{0,40}(larger than|exceeds?|too (large|big)|cannot exceed)",
            r"(tensor|input|grid)( size)? (is )?too (large|big)|too many elements",
        ],
    ),
    (
        Cause::Nan,
        &[
            r"loss scale.{0,30}minimum|minimum loss scale|loss (is probably )?explod|(model|training|loss) (has )?diverged",
            r"NanLossDuringTraining|\bnan_loss\b|FloatingPointError",
        ],
    ),
    (
        Cause::BadConfig,
        &[
            r"ModuleNotFoundError|ImportError|SyntaxError|IndentationError",
            r"FileNotFoundError|NotADirectoryError|IsADirectoryError|PermissionError|no such file or directory|permission denied",
            r"can't open file|command not found|: not found$|exec format error|bad interpreter",
            r"error while loading shared libraries|cannot open shared object|undefined symbol|GLIBC\w*_[\d.]+' not found",
            r"(unrecognized|unrecognised|unknown|no such|illegal) (command line )?(argument|option|flag)|unexpected argument",
            r"error: (argument |the following (required )?arguments|ambiguous option|invalid value|missing (option|argument))",
            r"not used by the HfArgumentParser|could not override|error parsing override|MissingConfigException|MissingMandatoryValue|ConfigAttributeError|ConfigKeyError|MisconfigurationException",
            r"found no nvidia driver|no cuda gpus are available|not compiled with cuda|driver.{0,40}(too old|insufficient)",
            r"no kernel image is available|invalid device ordinal|no cuda-capable device|cuda is not available|cuda\.is_available\(\) is False",
            r"option (could only be specified|needs num_workers|is mutually exclusive)|can only be used with multi-process|requires? num_workers",
            r"dataset not found|(couldn't|could not) find any class folder|found no valid file|found 0 (files|images)|num_samples should be a positive",
            r"environment variable \w+ expected, but not set|RepositoryNotFoundError|GatedRepoError|is not a local folder",
            r"\b(file|folder|directory|path|dataset|config)\b.*(does not exist|not found)",
        ],
    ),
    (
        Cause::Killed,
        &[
            r"exitcode *: -(9|15)\b|return code = -(9|15)\b|died with <Signals.SIG(KILL|TERM)|terminated with signal SIG(KILL|TERM)|killed by signal: Terminated",
        ],
    ),
];

static COMPILED: LazyLock<Vec<(Cause, Regex)>> = LazyLock::new(|| {
    CAUSE_PATTERNS
        .iter()
        .map(|(cause, patterns)| (*cause, any_of(patterns)))
        .collect()
});

pub fn cause_of_line(line: &str) -> Option<Cause> {
    static ABOUT_TRAINING: LazyLock<Regex> =
        LazyLock::new(|| any_of(&[r"loss|grad|error|exception|detected|encountered|found"]));
    let listed = COMPILED
        .iter()
        .find(|(_, signs)| signs.is_match(line.as_bytes()))
        .map(|(cause, _)| *cause);
    listed.or_else(|| {
        (mentions_non_finite(line) && ABOUT_TRAINING.is_match(line.as_bytes()))
            .then_some(Cause::Nan)
    })
}

macro_rules! line_matcher {
    ($(#[$doc:meta])* $name:ident, $patterns:expr) => {
        $(#[$doc])*
        pub fn $name(line: &str) -> bool {
            static SIGNS: LazyLock<Regex> = LazyLock::new(|| any_of(&$patterns));
            SIGNS.is_match(line.as_bytes())
        }
    };
}

line_matcher!(mentions_non_finite, [NON_FINITE, r"\bnan_?loss\b|diverge"]);
line_matcher!(mentions_data, ["dataset|samples"]);
line_matcher!(is_missing_module, ["no module named"]);
line_matcher!(is_full_disk, ["no space left"]);
line_matcher!(is_old_driver, ["driver.{0,40}(too old|insufficient)"]);
line_matcher!(is_old_gpu, ["no kernel image is available"]);
line_matcher!(is_end_of_input, ["EOF when reading a line"]);
line_matcher!(
    lacks_terminal,
    ["inappropriate ioctl for device|no such device or address: '/dev/tty'"]
);
line_matcher!(is_from_probe, ["^orchestrate: the probe "]);
line_matcher!(
    needs_workers,
    [r"(needs|requires?|let) num_workers|multi-process"]
);
line_matcher!(mentions_memory, [r"\boom\b|memory|alloc"]);
line_matcher!(
    /// A line about trouble that the program went on from.
    is_survived,
    [r"^\W*(\S+ ){0,3}\W*warn(ing)?\b", r"[a-z]Warning: ", r"skipping|retrying|trying (again|batch)|will retry|falling back|reducing (the )?batch|attempting to recover|not a failure"]
);
line_matcher!(
    /// A library found another way to do the same work, or the line is advice.
    is_harmless_oom,
    [r"not a failure|[a-z]Warning: |^(\[rank\d+\]:)?\[W\d*\b|\b(if|avoid|prevent|may|might|could lead)\b.{0,40}(out.of.memory|\boom\b)"]
);
line_matcher!(
    /// NCCL explains its errors in warnings.
    is_nccl_warning,
    [r"NCCL WARN"]
);
line_matcher!(
    /// A line that states an error.
    is_error,
    [
        r"^(\[\w+\]:? *)*[\w.]*(error|exception)(:|$)",
        r"^\S+: (line \d+: |(fatal )?error: )|^(error|fatal)\b|panicked at|what\(\): |segmentation fault|assertion .* failed",
    ]
);
line_matcher!(
    /// What a launcher, a wrapper or a bystander says about an error that happened elsewhere.
    is_secondary_error,
    [
        r"ChildFailedError|CalledProcessError|ProcessRaisedException|torch[./]distributed[./]elastic",
        r"exited unexpectedly|Caught \w+ in (DataLoader|pin memory|replica)|_queue\.Empty|^srun: error",
        r"connection (closed|reset) by peer|BrokenPipeError|ConnectionResetError|^EOFError",
    ]
);
