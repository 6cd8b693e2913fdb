#!/bin/bash
# A whole grid inside one Slurm job, a trial on each of its GPUs:
#
#     sbatch examples/grid.sbatch --batch 8..256 --workers 0..8 -- python train.py
#
# After a preemption or a lost node, Slurm starts this script again, and the same command resumes.
# After a time limit, submit it again. Flags given to sbatch win over the lines below.
#SBATCH --job-name=batch-grid
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# `all` is the job's own GPUs. With `exec`, Slurm's signals reach orchestrate.
exec orchestrate grid --gpus all "$@"
