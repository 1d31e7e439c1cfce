"""SparseCat against scipy.sparse and torch."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_same

import batchwire as bw
from batchwire import _parts

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS")

FORMATS = ["coo", "csr", "csc"]
JOIN = {0: sp.vstack, 1: sp.hstack, (0, 1): sp.block_diag, (1, 0): sp.block_diag}
INDEX_DTYPES = [["int32"], ["int64"], ["int32", "int64"]]
generators = st.integers(0, 2**32).map(np.random.default_rng)
formats = st.lists(st.sampled_from(FORMATS), min_size=1, max_size=5)


def matrix(rng, format, index_dtype):
    """It may be empty, and as COO it is unsorted and may have duplicates."""
    shape = rng.integers(6, size=2)
    count = rng.integers(9) if shape.all() else 0
    places = tuple(rng.integers(max(extent, 1), size=count, dtype=index_dtype) for extent in shape)
    return sp.coo_array((rng.integers(1, 99, size=count), places), shape=shape).asformat(format)


def joined(matrices, dim):
    """SciPy's result, once the axis that isn't shifted has been widened to the largest."""
    shapes = np.array([each.shape for each in matrices])
    if dim in (0, 1):
        shapes[:, 1 - dim] = shapes[:, 1 - dim].max()
    coos = [each.tocoo() for each in matrices]
    return JOIN[dim](
        [sp.coo_array((m.data, m.coords), shape=s) for m, s in zip(coos, shapes, strict=True)]
    )


def assert_equal_matrices(actual, expected):
    assert (actual.shape, actual.nnz) == (expected.shape, expected.nnz)
    assert np.array_equal(actual.toarray(), expected.toarray())


def index_dtype_of(matrix):
    return (matrix.row if matrix.format == "coo" else matrix.indices).dtype


@given(formats, st.sampled_from(list(JOIN)), st.sampled_from(INDEX_DTYPES), generators)
def test_equals_scipy_in_the_first_layout_and_can_be_undone(collate, formats, dim, dtypes, rng):
    matrices = [matrix(rng, format, rng.choice(dtypes)) for format in formats]
    batch = collate(matrices, bw.SparseCat(dim))
    assert type(batch.data) is type(matrices[0])
    assert_equal_matrices(batch.data, joined(matrices, dim))
    assert index_dtype_of(batch.data) == np.result_type(*map(index_dtype_of, matrices))
    if formats[0] != "coo":
        batch.data.check_format()
        assert batch.data.has_sorted_indices
    elif dim == 1:
        places = list(zip(*batch.data.coords, strict=True))
        assert places == sorted(places)
    for ours, theirs in zip(batch.unbatch(), matrices, strict=True):
        assert_equal_matrices(ours, theirs)
    for part, group in zip(
        batch.split(2, even=False), np.array_split(np.arange(len(matrices)), 2), strict=False
    ):
        assert_equal_matrices(part.data, joined([matrices[i] for i in group], dim))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("dim", [0, 1, 2, -1])
def test_torch_tensors_with_dense_axes_equal_torch_cat(collate, layout, dim):
    pattern = torch.tensor([[1, 0, 1], [0, 1, 0]])[:, :, None, None]
    dense = [pattern * (i + torch.arange(1.0, 5.0).view(2, 2)) for i in range(3)]
    samples = [
        {"adj": each.to_sparse(layout=layout, dense_dim=2), "y": i} for i, each in enumerate(dense)
    ]
    batch = collate(samples, bw.SparseCat(dim))
    assert (batch["adj"].layout, batch["y"].tolist()) == (layout, [0, 1, 2])
    assert_same(batch["adj"].to_dense(), torch.cat(dense, dim))
    assert_same([sample["adj"].to_dense() for sample in batch.unbatch()], dense)


def test_joining_values_needs_equal_patterns(collate):
    samples = [torch.tensor(rows)[:, :, None].to_sparse(2) for rows in ([[1, 0]], [[0, 1]])]
    with pytest.raises(bw.CollateError, match="sample 1.*pattern differs"):
        collate(samples, bw.SparseCat(2))
    with pytest.raises(bw.CollateError, match="dim=3 is out of range"):
        collate(samples, bw.SparseCat(3))


def test_sizes_are_the_declared_ones_however_large(collate):
    huge = sp.coo_matrix(([1.0], ([2**37 - 2], [0])), shape=(2**37, 2**37))
    batch = collate([huge, huge], bw.SparseCat(1))
    assert (type(batch.data), batch.data.shape, batch.data.col.tolist()) == (
        sp.coo_matrix,
        (2**37, 2**38),
        [0, 2**37],
    )


@pytest.mark.parametrize("format", ["coo", "csr"])
@pytest.mark.parametrize("dim", [1, (0, 1)])
def test_int32_indices_widen_when_the_result_outgrows_them(collate, format, dim):
    last = np.array([2**30 - 1], np.int32)
    wide = sp.coo_array(([1.0], (0 * last, last)), shape=(1, 2**30)).asformat(format)
    assert index_dtype_of(wide) == np.int32
    batch = collate([wide] * 3, bw.SparseCat(dim))
    assert batch.data.tocoo().col.tolist() == [i * 2**30 - 1 for i in (1, 2, 3)]
    assert [each.tocoo().col.tolist() for each in batch.unbatch()] == [last.tolist()] * 3


@pytest.mark.parametrize("format", FORMATS)
def test_scipy_samples_reach_a_torch_consumer(format):
    session = bw.Client().session("sparse", bw.Spec(bw.SparseCat(), 2))
    with session.producer() as producer:
        producer.send_many([sp.eye_array(n, format=format) for n in (1, 2)])
    batch = next(session.consumer(framework="torch"))
    assert_same(batch.data.to_dense(), torch.eye(3, dtype=torch.float64))


GOOD = {
    "LAYOUT": 2,
    "ROWS": 2,
    "COLS": 2,
    "ROWPTR": np.array([0, 1, 2]),
    "COL": np.array([1, 0]),
    "VALUES": np.ones(2),
}
MALFORMED = {
    "value 2 is out of range": {"COL": np.array([2, 0])},
    "value -1 is out of range": {"COL": np.array([0, -1], np.int32)},
    "falls from 2 to 1": {"ROWS": 3, "ROWPTR": np.array([0, 2, 1, 2])},
    "run from 0 to the 2 entries": {"ROWPTR": np.array([0, 1, 1])},
    "has 2 elements, but needs 3": {"ROWPTR": np.array([0, 2])},
    "for 2 entries": {"VALUES": np.ones(3)},
    "other samples have values": {"VALUES": None},
    "layout needs it": {"ROWPTR": None},
    "must hold integers": {"COL": np.ones(2)},
    "must be an integer from 0": {"COLS": -1},
    "must be an integer from 1 to 4": {"LAYOUT": 9},
}


@pytest.mark.parametrize("narrows", [False, True])
@pytest.mark.parametrize("cause", MALFORMED)
def test_malformed_tensor_names_the_sample_and_the_cause(collate, cause, narrows):
    def spelled(value):
        is_wide = getattr(value, "dtype", None) == np.int64
        return value.astype(np.int32) if narrows and is_wide else value

    samples = [
        {
            "adj": {
                getattr(_parts, name): spelled(value)
                for name, value in parts.items()
                if value is not None
            }
        }
        for parts in (GOOD, GOOD | MALFORMED[cause])
    ]
    with pytest.raises(bw.CollateError, match=f'sample 1, field "adj.*{cause}'):
        collate(samples, bw.SparseCat())


def test_block_layouts_ask_for_another(collate):
    with pytest.raises(bw.CollateError, match="sample 0: block layouts.*to_sparse_coo"):
        collate([torch.eye(2).to_sparse_bsr(1)], bw.SparseCat())


def test_unbatch_checks_indices_that_were_changed():
    batch = bw.collate([torch.eye(2).to_sparse_csr()] * 2, bw.SparseCat())
    batch.data.crow_indices()[1] = 10**9
    with pytest.raises(bw.Error, match="out of range"):
        batch.unbatch()


def test_other_strategies_ask_for_sparse_cat_or_keep_them(collate):
    samples = [{"adj": sp.eye_array(n, format="csr")} for n in (1, 2)]
    with pytest.raises(bw.CollateError, match='field "adj".*SparseCat'):
        collate(samples, bw.Pad())
    assert [
        kept.shape for kept in collate(samples, bw.Stack(fields={"adj": bw.Keep()}))["adj"]
    ] == [(1, 1), (2, 2)]


def test_very_sparse_matrices_join_side_by_side_as_in_scipy(collate):
    rng = np.random.default_rng(0)
    samples = [sp.random_array((rows, 3), density=0.01, rng=rng) for rows in (900, 900, 900)]
    samples.append(samples[0].tocsr())
    joined, expected = collate(samples, bw.SparseCat(1)).data, sp.hstack(samples, "csr").tocoo()
    assert_same(
        [joined.row.tolist(), joined.col.tolist(), joined.data],
        [expected.row.tolist(), expected.col.tolist(), expected.data],
    )


@pytest.mark.parametrize("formats", [["csr", "coo", "csc"], ["coo", "csr", "coo"]])
@pytest.mark.parametrize("rows", [7, 5000, 3_000_000])
def test_large_matrices_join_side_by_side_as_in_scipy(formats, rows):
    rng = np.random.default_rng(rows)
    shapes = [(extent, 300_000 // min(rows, 300)) for extent in (rows, rows // 2, rows + 3)]
    samples = [
        sp.random_array(shape, density=30_000 / np.prod(shape), format=format, rng=rng)
        for shape, format in zip(shapes, formats, strict=True)
    ]
    ours = bw.collate(samples, bw.SparseCat(1)).data.tocoo()
    expected = joined(samples, 1).tocsr().tocoo()
    assert np.array_equal([*ours.coords, ours.data], [*expected.coords, expected.data])


def test_first_bad_sample_among_many_large_ones_is_named():
    samples = [sp.eye_array(20_000, format="csr") for _ in range(24)]
    for row in (17, 9):
        samples[row].indices[-1] = 20_000
    with pytest.raises(bw.CollateError, match="sample 9.*value 20000 is out of range"):
        bw.collate(samples, bw.SparseCat())
