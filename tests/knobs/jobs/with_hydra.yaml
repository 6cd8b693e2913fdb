validation:
  batch_size: 2
data:
  _target_: torch.utils.data.DataLoader
  batch_size: 2
  num_workers: 0
  shuffle: true
