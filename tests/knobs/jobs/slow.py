"""A model whose forward pass takes a fixed time, so that a larger batch wins on any machine."""

import time

import torch

DATA = torch.utils.data.TensorDataset(torch.ones(200_000, 4))


class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, x):
        time.sleep(0.04)
        return super().forward(x).square().mean()
