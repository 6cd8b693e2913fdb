"""An ordinary training script, for docs/walkthrough.md. Its images are made up, so it needs only torch.

orchestrate tune -- python examples/train.py
"""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

IMAGES = 50_000
CHANNELS = 32


def denoise(image: torch.Tensor) -> torch.Tensor:
    patches = nn.functional.pad(image, (3, 3, 3, 3)).unfold(1, 7, 1).unfold(2, 7, 1)
    return patches.flatten(3).median(dim=3).values


class Images(Dataset):
    def __init__(self, denoised: bool) -> None:
        self.denoised = denoised

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        label = index % 10
        image = torch.randn(3, 32, 32) + label / 10
        if self.denoised:
            image = denoise(image)
        return image, label


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--denoise", action="store_true", help="a slow transform, for docs/slow-loader.md")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(Images(args.denoise), args.batch_size, shuffle=True, num_workers=args.workers)
    layers = [block(3, CHANNELS), block(CHANNELS, 2 * CHANNELS), block(2 * CHANNELS, 4 * CHANNELS)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * CHANNELS, 10)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    for epoch in range(args.epochs):
        began = time.monotonic()
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}, {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
