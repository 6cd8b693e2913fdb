workers: 0
grad_accum_steps: 8
