"""A tensor reaches another process as torch's own pickling would bring it."""

import pickle

import pytest
import torch

from edge_cts.conformance.harness.pickling import dumps

WHOLE = torch.arange(120.0).reshape(2, 3, 4, 5)
TENSORS = {
    "channels_last": WHOLE.contiguous(memory_format=torch.channels_last),
    "view": WHOLE[1, :, ::2].mT,
    "expanded": WHOLE[0, 0, 0].expand(3, 5),
    "rank0": torch.tensor(-0.0),
    "empty": torch.empty(2, 0, 3),
    "bfloat16": WHOLE.bfloat16(),
    "bool": WHOLE > 7,
    "conjugate": torch.tensor([1 + 2j]).conj(),
    "with_gradient": torch.ones(2, requires_grad=True),
    "parameter": torch.nn.Parameter(torch.ones(2)),
}


def described(tensor):
    place = tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.data_ptr() % 64
    return type(tensor), tensor.dtype, place, tensor.requires_grad, tensor.is_conj(), tensor.untyped_storage().tolist()


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_keeps_its_bytes_and_its_place_in_them(name):
    assert described(pickle.loads(dumps(TENSORS[name]))) == described(pickle.loads(pickle.dumps(TENSORS[name])))


def test_pickling_leaves_a_tensor_as_it_was():
    dumps(tensor := torch.ones(2))
    assert tensor.resize_(64).shape == (64,)
