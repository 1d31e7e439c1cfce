"""The native reader looks into torch's own objects. These hold it to what torch says of them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchwire as bw

DTYPES = [
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2),
]
sizes_and_strides = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=7)


@given(st.sampled_from(DTYPES), sizes_and_strides, st.integers(0, 99), st.booleans())
def test_any_view_gives_its_own_elements(dtype, axes, offset, infers):
    sizes, strides = [size for size, _ in axes], [stride for _, stride in axes]
    with torch.inference_mode(infers):
        values = torch.randint(2 if dtype == torch.bool else 16, (256,)).to(dtype)
        view = values.as_strided(sizes, strides, offset)
    batch = bw.collate([view]).data
    assert (batch.dtype, batch.tolist()) == (dtype, [view.tolist()])


@pytest.mark.parametrize("infers", [False, True])
def test_plain_tensors_are_read_without_calling_torch(infers):
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *arguments, **options):
            calls.append(function.__name__)
            return super().__torch_function__(function, *arguments, **options)

    with torch.inference_mode(infers):
        samples = [torch.arange(2), *(torch.tensor([i, 7]).as_subclass(Watched) for i in (4, 5))]
    assert (bw.collate(samples).data.tolist(), calls) == ([[0, 1], [4, 7], [5, 7]], [])


def test_tensor_whose_memory_was_freed_is_an_error():
    view = torch.ones(8)[4:]
    view.untyped_storage().resize_(0)
    with pytest.raises(bw.CollateError, match="sample 1: the tensor has no elements in memory"):
        bw.collate([torch.ones(4), view])


def test_wrapped_tensor_is_never_taken_for_its_memory():
    def collate_row(row):
        with pytest.raises(bw.CollateError, match="sample 0"):
            bw.collate([row])
        return row

    torch.vmap(collate_row)(torch.ones(3, 2))
