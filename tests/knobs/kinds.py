"""The kinds of job whose answer must work as printed: each one's command, and the knob of its batch."""

KINDS = {
    "source": ("python in_source.py", "in_source.py:5", "BATCH"),
    "torchrun": (
        "torchrun --standalone --nproc_per_node 2 global_batch.py --global-batch 4",
        "command",
        "--global-batch",
    ),
    "timm": ("python like_timm.py -c like_timm.yaml -b 2", "command", "-b"),
    "hydra": ("python with_hydra.py", "command", "data.batch_size"),
    "lightning": (
        "python lightning_cli.py fit --config lightning_cli.yaml",
        "lightning_cli.yaml",
        "data.size",
    ),
    "trainer": (
        "python hf_trainer.py --output_dir trained --use_cpu --per_device_train_batch_size 2",
        "command",
        "--per_device_train_batch_size",
    ),
    "sft_lora": ("python sft_lora.py", "sft_lora.py:7", "per_device_train_batch_size"),
    "trl_cli": ("trl sft --config trl_sft.yaml", "trl_sft.yaml", "per_device_train_batch_size"),
}
