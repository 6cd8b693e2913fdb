"""A small convnet whose step sleeps, for less long with bf16 and with channels-last.

Its arguments name what is odd about it.
"""

import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.dropout, self.head = nn.Conv2d(3, 4, 3), nn.Dropout(0.2), nn.Linear(144, 4)

    def forward(self, images):
        features = self.convolution(images)
        is_last = not features.is_contiguous()
        if is_last and "hangs" in sys.argv:
            time.sleep(3600)
        time.sleep(0.12 / (2 if features.dtype == torch.bfloat16 else 1) / (1.5 if is_last else 1))
        if "costly" in sys.argv and features.dtype == torch.bfloat16 and len(images) == 8:
            time.sleep(0.2)
        features = features.view(len(images), -1) if "views" in sys.argv else features.flatten(1)
        if "touchy" in sys.argv:
            # bf16 cannot tell 3000 from 3008, so these angles are lost.
            angles = (3000 + images[:, 0, 0, :1] * 8) @ torch.ones(1, 144)
            features = features + 4 * angles.sin()
        return self.head(self.dropout(features.relu()))


torch.manual_seed(0)
net = Net()
optimizer = torch.optim.AdamW(net.parameters(), lr=1e-4)
data = TensorDataset(torch.rand(4000, 3, 8, 8), torch.randint(4, (4000,)))
loader = DataLoader(data, batch_size=8, shuffle=True)
if "tuned" in sys.argv:
    net.to(memory_format=torch.channels_last)
for _ in range(100):
    for images, labels in loader:
        with torch.autocast("cpu", torch.bfloat16, enabled="tuned" in sys.argv):
            scores = net(images)
        loss = nn.functional.cross_entropy(scores.float(), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
