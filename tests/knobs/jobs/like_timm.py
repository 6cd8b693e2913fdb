"""Shaped like timm's train.py: flags with defaults from a YAML file, and a loader that timm builds."""

import argparse

import timm.data
import torch
import yaml
from slow import Model

first = argparse.ArgumentParser(add_help=False)
first.add_argument("-c", "--config")
parser = argparse.ArgumentParser()
parser.add_argument("-b", "--batch-size", type=int, default=128)
parser.add_argument("-vb", "--validation-batch-size", type=int, default=2)
parser.add_argument("-j", "--workers", type=int, default=4)
parser.add_argument("--grad-accum-steps", type=int, default=1)


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 200_000

    def __getitem__(self, index):
        return torch.ones(4), 0


def main():
    known, rest = first.parse_known_args()
    with open(known.config) as file:
        parser.set_defaults(**yaml.safe_load(file))
    args = parser.parse_args(rest)
    common = dict(input_size=(3, 8, 8), num_workers=args.workers, use_prefetcher=False)
    loader_train = timm.data.create_loader(Images(), batch_size=args.batch_size, is_training=True, **common)
    timm.data.create_loader(Images(), batch_size=args.validation_batch_size, **common)
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for number, (x, _) in enumerate(loader_train, 1):
        model(x).backward()
        if number % args.grad_accum_steps == 0:
            optimizer.step()
            optimizer.zero_grad()


main()
