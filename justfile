set positional-arguments

# The headline grid, on the default workload
grid *options:
    scripts/orchestrate grid --batch 8..256 --workers 0..8 "$@"

# Get libtorch and build
setup:
    scripts/setup

# All tests, or those that the pytest arguments choose
test *arguments:
    scripts/test "$@"

# All but Slurm, installs and chaos
quick:
    scripts/test --quick

# Rewrite the snapshots of what the user sees, and docs/reference/options.md; then read `git diff`
snapshots:
    scripts/test tests/snapshots --update-snapshots

# The tests that need an NVIDIA GPU
gpu *arguments:
    scripts/test tests/gpu "$@"

# rustfmt, clippy, ruff and mypy
lint:
    scripts/lint

# The wheel, into dist/
wheel:
    scripts/build-wheel

# Try each way to install, from the last commit; --short and --no-download save time
check-install *options:
    scripts/check-install "$@"

# Random kills, signals and torn files
chaos faults="1000" seed="1":
    CHAOS_FAULTS={{faults}} CHAOS_SEED={{seed}} scripts/test tests/cli/test_chaos.py

# The speed and memory figures of docs/benchmarks.md; --cpu rehearses without a GPU
bench *options:
    scripts/bench "$@"
