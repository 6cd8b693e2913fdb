from datasets import load_dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

config = SFTConfig(
    output_dir="lora",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=8,
    num_train_epochs=1000,
    use_cpu=True,
    bf16=False,
)
lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"])
SFTTrainer("model", config, train_dataset=load_dataset("texts", split="train"), peft_config=lora).train()
