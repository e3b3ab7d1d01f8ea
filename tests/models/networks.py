"""A ResNet and a GPT, written as such models usually are, for the tests, the benchmark and the screenshots."""

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.shortcut(x)
        return self.relu(out)


class ResNet(nn.Module):
    """The defaults make ResNet-18. Batch norms get random statistics, or they would do almost nothing."""

    def __init__(self, width=64, blocks=(2, 2, 2, 2), classes=1000):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.stages = nn.Sequential()
        for stage, count in enumerate(blocks):
            stride = 2 if stage else 1
            rest = (Residual(width * stride, width * stride, 1) for _ in range(count - 1))
            self.stages.append(nn.Sequential(Residual(width, width * stride, stride), *rest))
            width *= stride
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(width, classes)
        for norm in self.modules():
            if isinstance(norm, nn.BatchNorm2d):
                for tensor, low in ((norm.weight, 0.5), (norm.running_var, 0.5), (norm.bias, -0.5)):
                    nn.init.uniform_(tensor, low, low + 1)
                nn.init.normal_(norm.running_mean, std=0.3)

    def forward(self, images):
        return self.fc(torch.flatten(self.pool(self.stages(self.stem(images))), 1))


class Attention(nn.Module):
    def __init__(self, width, heads, fused):
        super().__init__()
        self.heads, self.fused = heads, fused
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (each.view(batch, length, self.heads, -1).transpose(1, 2) for each in self.qkv(x).split(width, 2))
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            visible = torch.ones(length, length, dtype=torch.bool).tril()
            scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
            mixed = scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v
        return self.out(mixed.transpose(1, 2).contiguous().view(batch, length, width))


class Block(nn.Module):
    def __init__(self, width, heads, fused):
        super().__init__()
        self.norm1, self.attention, self.norm2 = (
            nn.LayerNorm(width),
            Attention(width, heads, fused),
            nn.LayerNorm(width),
        )
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module):
    """The defaults make GPT-2's smallest. Every second block writes its attention out."""

    def __init__(self, layers=12, width=768, heads=12, words=50257, context=1024):
        super().__init__()
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(context, width)
        self.blocks = nn.ModuleList(Block(width, heads, fused=layer % 2 == 0) for layer in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        x = self.words(tokens) + self.positions(torch.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))
