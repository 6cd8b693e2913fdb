trainer:
  accelerator: cpu
  max_epochs: 1
  accumulate_grad_batches: 8
  logger: false
  enable_progress_bar: false
model:
  width: 2
data:
  size: 2  # fits anywhere
