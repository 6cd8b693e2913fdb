output_dir: runs/finetuned
learning_rate: 0.0001
num_train_epochs: 3
per_device_train_batch_size: 2
gradient_accumulation_steps: 16
dataloader_num_workers: 0
