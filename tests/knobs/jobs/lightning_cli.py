import lightning
import torch
from lightning.pytorch.cli import LightningCLI
from slow import DATA, Model


class Module(lightning.LightningModule):
    def __init__(self, width: int = 2):
        super().__init__()
        self.model = Model()

    def training_step(self, batch):
        return self.model(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Data(lightning.LightningDataModule):
    def __init__(self, size: int = 2, helpers: int = 0):
        super().__init__()
        self.save_hyperparameters()

    def train_dataloader(self):
        return torch.utils.data.DataLoader(DATA, self.hparams.size, num_workers=self.hparams.helpers)


LightningCLI(Module, Data)
