"""A Lightning script for accuracy.py: ResNet-18 on a folder of images, with validation."""

import argparse
from typing import Any

import lightning
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = models.resnet18()

    def training_step(self, batch: Any, index: int) -> Any:
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        if index % 4 == 0:
            print(f"progress {self.current_epoch} {index} loss {loss.item():.3f}")
        return loss

    def validation_step(self, batch: Any, _index: int) -> None:
        self.log("val_loss", torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("images")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0)
    args = parser.parse_args()
    crop = transforms.Compose([transforms.RandomResizedCrop(args.size), transforms.ToTensor()])
    trainer = lightning.Trainer(max_epochs=100, devices=1, logger=False, enable_progress_bar=False)
    trainer.fit(
        Classifier(),
        DataLoader(
            datasets.ImageFolder(f"{args.images}/train", crop), args.batch, True, num_workers=args.workers
        ),
        DataLoader(datasets.ImageFolder(f"{args.images}/val", crop), 16),
    )
