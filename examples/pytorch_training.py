"""Train a PyTorch model with `auc_loss`, where one row in ten is positive."""

import torch

import jaxauc

torch.manual_seed(0)
features = torch.randn(8192, 20)
risk = features[:, 0] * features[:, 1] + features[:, 2] + 0.5 * torch.randn(8192)
labels = risk > risk.quantile(0.9)
train, test = torch.arange(8192).split(6144)

model = torch.nn.Sequential(torch.nn.Linear(20, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(10):
    for batch in train[torch.randperm(len(train))].split(256):
        optimizer.zero_grad()
        jaxauc.auc_loss(model(features[batch])[:, 0], labels[batch]).backward()
        optimizer.step()

logits = model(features[test])[:, 0]
estimate = jaxauc.empirical_auc(logits, labels[test])
low, high = estimate.confidence_interval()
print(f"AUC {estimate.auc:.3f} ({low:.3f} to {high:.3f})")
print(f"Average precision {jaxauc.average_precision(logits, labels[test]):.3f}")
