"""Networks of 60 operators, each with one known defect in its middle. They are cases: `edge-cts run --cases FILE`."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from edge_cts.conformance.case import Case, Model

OPERATORS = 60
WIDTH, SIZE = 8, 12


def _conv(kernel=3, groups=1):
    return nn.Conv2d(WIDTH, WIDTH, kernel, padding=kernel // 2, groups=groups)


def _norm():
    norm = nn.BatchNorm2d(WIDTH)
    norm.running_mean.normal_(0, 0.3)
    norm.running_var.uniform_(0.5, 2)
    return norm


class Residual(nn.Module):
    """Seven operators."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(_conv(), _norm(), nn.ReLU(), _conv(groups=WIDTH), _norm())

    def forward(self, x):
        return F.relu(x + self.body(x))


class Gate(nn.Module):
    """Six operators."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(_conv(1), nn.ReLU(), _conv(1), nn.Sigmoid())

    def forward(self, x):
        return x * self.body(x.mean((2, 3), keepdim=True))


class SoftmaxAfterConv(nn.Module):
    operators = 3

    def __init__(self):
        super().__init__()
        self.conv = _conv()

    def forward(self, x):
        return x + self.conv(x).softmax(-1)


class AddmmScalars(nn.Module):
    operators = 3

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(SIZE, SIZE) / 4), nn.Parameter(torch.randn(SIZE))

    def forward(self, x):
        return torch.addmm(self.bias, x.reshape(-1, SIZE), self.weight, beta=0.25, alpha=1.5).reshape(x.shape)


class SharedConvTwoNorms(nn.Module):
    operators = 6

    def __init__(self):
        super().__init__()
        self.conv, self.first, self.second = _conv(), _norm(), _norm()

    def forward(self, x):
        return self.second(self.conv(self.first(self.conv(x)).tanh())) + x


class UpdatedWeight(nn.Module):
    operators = 2

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.randn(SIZE, SIZE) / 4)

    def forward(self, x):
        y = F.linear(x, self.weight)
        self.weight.add_(0.01)
        return y


class UnbatchedPool(nn.Module):
    operators = 3

    def forward(self, x):
        return F.max_pool2d(x[0], 3, 1, 1)[None]


class Network(nn.Module):
    def __init__(self, defect):
        super().__init__()
        self.before = nn.Sequential(nn.Conv2d(3, WIDTH, 3, padding=1), Residual(), Gate(), Residual(), Residual())
        self.defect = defect()
        self.after = nn.Sequential(Residual(), Gate(), Residual())
        filling = OPERATORS - 28 - defect.operators - 20 - 5
        self.filling = nn.Sequential(*(nn.Tanh() if at % 2 else _conv(1) for at in range(filling)))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(WIDTH * SIZE**2 // 4, 32), nn.ReLU())
        self.classes = nn.Linear(32, 10)

    def forward(self, x):
        return self.classes(self.head(self.filling(self.after(self.defect(self.before(x))))))


def _case(name, defect):
    def build(rng):
        torch.manual_seed(int(rng.integers(2**31)))
        images = torch.from_numpy(rng.standard_normal((2, 1, 3, SIZE, SIZE), dtype=np.float32))
        return Model(Network(defect).eval(), [(image,) for image in images])

    return Case(f"hidden/{name}", build, tags=frozenset({"model"}))


CASES = [
    _case("softmax_layout", SoftmaxAfterConv),
    _case("addmm_scalars", AddmmScalars),
    _case("shared_weight_batch_norm", SharedConvTwoNorms),
    _case("mutable_weight", UpdatedWeight),
    _case("non_rank4_nhwc", UnbatchedPool),
]
