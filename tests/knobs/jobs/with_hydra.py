import hydra
import torch
from slow import DATA, Model


@hydra.main(config_path=".", config_name="with_hydra", version_base=None)
def main(config):
    loader = hydra.utils.instantiate(config.data, dataset=DATA)
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for (x,) in loader:
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()


main()
