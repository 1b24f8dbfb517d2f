"""An ordinary Accelerate script that knows nothing of Millrace: DATA EPOCHS [SEED]."""

import json
import sys

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

data, epochs = sys.argv[1], int(sys.argv[2])
accelerator = Accelerator()
set_seed(int(sys.argv[3]) if len(sys.argv) > 3 else 0)

to_tensor = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.23] * 3)]
augment = [transforms.RandomResizedCrop(64, (0.35, 1)), transforms.RandomHorizontalFlip()]
centre = [transforms.Resize(72), transforms.CenterCrop(64)]
train_set = datasets.ImageFolder(f"{data}/train", transforms.Compose(augment + to_tensor))
val_set = datasets.ImageFolder(f"{data}/val", transforms.Compose(centre + to_tensor))
train = DataLoader(train_set, batch_size=32, shuffle=True, num_workers=2, drop_last=True)
val = DataLoader(val_set, batch_size=32, num_workers=2)

model = models.resnet18(num_classes=len(train_set.classes))
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(train_set) // 32 + 1)
model, optimizer, train, val, schedule = accelerator.prepare(model, optimizer, train, val, schedule)

for epoch in range(epochs):
    model.train()
    for images, labels in train:
        accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        hits = [accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in val]
    hits = torch.cat(hits).float()
    accelerator.print(
        json.dumps({"epoch": epoch, "scored": len(hits), "accuracy": hits.mean().item()})
    )
accelerator.end_training()
