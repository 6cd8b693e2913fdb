"""A Lightning module and a Hugging Face model, small enough to train at once."""

import lightning
import torch
from accelerate import Accelerator
from timm.data.loader import MultiEpochsDataLoader, PrefetchLoader
from toy import Numbers, tell
from transformers import Trainer, TrainingArguments

__all__ = ["Accelerator", "Lit", "MultiEpochsDataLoader", "PrefetchLoader", "fit", "hf_trainer"]


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.validated = []

    def training_step(self, batch, _):
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.validated.append(len(self.layer(batch[0])))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-6)


def fit(module, *loaders, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(accelerator="cpu", **quiet, **options).fit(module, *loaders)
    tell(validated=module.validated)


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.validated = []

    def forward(self, x, labels):
        if not self.training:
            self.validated.append(len(x))
        return {"loss": torch.nn.functional.mse_loss(self.layer(x), labels)}


def hf_trainer(**options):
    def rows(size):
        return [{"x": Numbers(size)[index][0], "labels": torch.zeros(1)} for index in range(size)]

    arguments = TrainingArguments("out", use_cpu=True, disable_tqdm=True, report_to=[], **options)
    return Trainer(Regressor(), arguments, train_dataset=rows(64), eval_dataset=rows(10))
