"""A user's own matrices."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

from potrf.harness.cases.disguise import disguised
from potrf.harness.cases.matrix_files import case_of_file, read_matrices
from potrf.harness.results.result_files import load_run

A = np.array([[4.0, 1, 0], [1, 5, -2], [0, -2, 6]])
BANNER = "%%MatrixMarket matrix coordinate real symmetric\n"
LOWER = BANNER + "% a comment\n3 3 5\n1 1 4\n2 1 1\n2 2 5\n3 2 -2\n3 3 6\n"


CSV = "4,1,0\n1,5,-2\n0,-2,6\n"
SPARSE = scipy.sparse.csr_array(A)


def saved(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


def vast_npz():
    """Its header alone."""
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", saved(np.lib.format.write_array_header_1_0, header))
    return file.getvalue()


def write(given, content):
    name = given.partition(":")[0]
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    elif name.lower().endswith(".npy"):
        with open(name, "wb") as file:
            np.save(file, content)
    elif name.endswith(".mtx"):
        scipy.io.mmwrite(name, content)
    else:
        torch.save(content, name)
    return given


GOOD = {
    "float64.npy": A,
    "LOWER.NPY": np.tril(A).astype("f2"),
    "big-endian.npy": np.asfortranarray(A.astype(">i4")),
    "batch.npy": np.stack([A, np.tril(A)] * 2).reshape(2, 2, 3, 3),
    "parameter.pt": torch.nn.Parameter(torch.tensor(A)),
    "narrow.pt": torch.tensor(A).bfloat16(),
    "sparse.pt": torch.tensor(A).tril().to_sparse(),
    "dense.mtx": A,
    "general.mtx": scipy.sparse.coo_array(np.tril(A).astype(int)),
    "lower.mtx": LOWER,
    "upper.mtx": LOWER.replace("2 1 1", "1 2 1").replace("3 2 -2", "2 3 -2"),
    "both.mtx": LOWER.replace("3 3 5", "3 3 7") + "1 2 1\n2 3 -2\n",
    "windows.mtx": LOWER.replace("\n", "\r\n").encode("utf-8-sig"),
    "upper.npy": np.triu(A),
    "fortran.mtx": LOWER.replace("1 1 4", "1 1 0.04D+02").replace("2 2 5", "2 2 50.0d-01"),
    "unended.mtx": LOWER.rstrip() + " ",
    "signed.mtx": LOWER.replace("1 1 4", "+1 1 +0.4E+01"),
    "lower-case.mtx": LOWER.lower(),
    "capitals.mtx": LOWER.upper(),
    "hermitian.mtx": LOWER.replace("symmetric", "hermitian").replace("3 3 5", "3 3 7")
    + "1 2 1\n2 3 -2\n",
    "general upper.mtx": scipy.sparse.coo_array(np.triu(A)),
    "either side.mtx": LOWER.replace("2 1 1", "1 2 1"),
    "assembled.mtx": LOWER.replace("real", "integer").replace("3 3 5\n1 1 4", "3 3 6\n1 1 2.5")
    + "1 1 1.5\n",
    "spaced.mtx": LOWER.replace("\n", "\n\n").replace(" ", " \t") + "% the end",
    "whole.mtx": "%%MatrixMarket matrix array real general\n3 3\n" + "\n".join(map(str, A.flat)),
    "packed.mtx.gz": gzip.compress(LOWER.encode()),
    "one.npz": saved(np.savez_compressed, A),
    "two.npz:K": saved(np.savez, M=np.eye(3), K=A),
    **{
        f"{form}.npz": saved(scipy.sparse.save_npz, SPARSE.asformat(form))
        for form in ("csr", "coo", "dia")
    },
    "one.mat": saved(scipy.io.savemat, {"A": A}, do_compression=True),
    "sparse.mat:K": saved(scipy.io.savemat, {"b": np.ones(3), "K": SPARSE}),
    "batch.mat": saved(scipy.io.savemat, {"A": np.stack([A] * 4, -1)}),
    "two.safetensors:b.c": safetensors.torch.save(
        {"a": torch.ones(1), "b.c": torch.tensor(A).bfloat16()}
    ),
    "state.pth": {"step": 3, "hessian": torch.tensor(A)},
    "nested.pt:layers.1": {"layers": [torch.eye(3), torch.tensor(A)]},
    "plain.csv": CSV,
    "numpy.txt": saved(np.savetxt, A, header="a matrix", footer="its end"),
    "titled.csv": "Stiffness 2024,,\n,,\nx,y,z\n" + CSV.replace("\n", ",\r\n\r\n"),
    "european.csv": "sep=;\n4,000;1;0\n1;5,0;-2\n0;\N{MINUS SIGN}2;6".encode("utf-8-sig"),
    "quoted.csv": '"4,0","1",0\n1, 5 ,"-2"\n0,-2,6',
    "excel.txt": CSV.replace(",", "\t").encode("utf-16"),
}
BAD = {
    "wide.npy": (A[:2], "not square"),
    "vector.pt": (torch.ones(3), "not square"),
    "empty.npy": (np.zeros((0, 3, 3)), "empty"),
    "nan.npy": (np.where(A == -2, np.nan, A), "not finite: it holds NaN or infinity, at row 2"),
    "huge.npy": (A * 1e60, "not finite in float32"),
    "skewed.npy": (np.stack([A, A + np.tril(A, -1)]), "at row 1, column 2 of matrix 1"),
    "indefinite.npy": (
        A - 3.5 * np.eye(3),
        "not positive definite: a pivot is not positive, at row 2",
    ),
    "singular.npy": (np.full((2, 2), 0.7), "not positive definite"),
    "complex.npy": (A * 1j, "not real"),
    "objects.npy": (np.array([[{}]]), "cannot be read"),
    "state.pt": ({"a": torch.eye(2), "b": [torch.eye(2)]}, "FILE:KEY, from a, b.0"),
    "numbers.pt": ({"a": 1}, "holds no arrays"),
    "code.pt": (Path("a"), "tensors alone"),
    "vast.mtx": (BANNER + "9000000 9000000 1\n1 1 1\n", "too large"),
    "vast.pt": (torch.ones(1, 1).expand(10**6, 10**6), "too large"),
    "comma.mtx": (LOWER.replace("2 2 5", "2 2 5,5"), "write numbers with a decimal point"),
    "letters.mtx": (LOWER.replace("1 1 4", "1 1 4.5abc"), "line 4, '1 1 4.5abc', must be"),
    "space.mtx": (LOWER.replace("2 2 5", "2 2 5 000.5"), "line 6, '2 2 5 000.5', must be"),
    "spaces.mtx": (BANNER + "1 1 1\n1 1 4 000.5\n", "line 3, '1 1 4 000.5', must be"),
    "underscore.mtx": (LOWER.replace("3 3 6", "3 3 6_0"), "line 8, '3 3 6_0', must be"),
    "fraction.mtx": (LOWER.replace("2 1 1", "2.5 1 1"), "line 5, '2.5 1 1', must be"),
    "zero-based.mtx": (LOWER.replace("1 1 4", "0 0 4"), "entry (0, 0) is outside"),
    "outside.mtx": (LOWER.replace("3 3 6", "4 3 6"), "entry (4, 3) is outside"),
    "long.mtx": (LOWER + "3 1 1\n", "line 9, '3 1 1', is past the 5 entries"),
    "cut.mtx": (LOWER[:-13], "it has 3 of its 5 entries"),
    "no sizes.mtx": (BANNER, "must be followed by"),
    "no banner.mtx": (LOWER.partition("\n")[2], "its first line must be"),
    "complex.mtx": (LOWER.replace("real", "complex"), "its field is 'complex'"),
    "disagreeing.mtx": (LOWER.replace("3 3 5", "3 3 6") + "1 2 3\n", "not symmetric"),
    "cut.mtx.gz": (gzip.compress(LOWER.encode())[:-20], "cannot be read"),
    "table.xlsx": ("1", "must end in"),
    "keyless.npy:a": (A, "leave out ':a'"),
    "two.npz:c": (saved(np.savez, a=A, b=A), "no array 'c': choose one with FILE:KEY, from a, b"),
    "vast.npz": (vast_npz(), "too large"),
    "vast sparse.npz": (
        saved(scipy.sparse.save_npz, scipy.sparse.coo_array((10**6,) * 2)),
        "too large",
    ),
    "outside.npz": (
        saved(np.savez, format="csr", shape=(1, 1), data=[1.0], indices=[9**9], indptr=[0, 1]),
        "cannot be read",
    ),
    "cut.npz": (GOOD["one.npz"][:-30], "cannot be read"),
    "cut.mat": (GOOD["one.mat"][:-9], "cannot be read"),
    "text.mat": (saved(scipy.io.savemat, {"A": "word"}), "not a matrix"),
    "hdf5.mat": (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(400), "with -v7"),
    "vast.mat": (saved(scipy.io.savemat, {"A": scipy.sparse.csc_array((10**6,) * 2)}), "too large"),
    "cut.safetensors": (GOOD["two.safetensors:b.c"][:-3], "cannot be read"),
    "word.csv": (CSV.replace("5", "5x"), "line 2, column 2: '5x' is not a number"),
    "first word.csv": ("x" + CSV, "line 1, column 1: 'x4' is not a number"),
    "tall.csv": ("0,1,2\n" + CSV, "not square: it has 4 rows of 3 numbers, from line 1"),
    "short.csv": (CSV[:-3], "line 3 has 2 numbers"),
    "pandas.csv": (",0,1\n0,4,1\n1,1,5\n", "line 1, column 1: '' is not a number"),
    "labels.csv": ("a,4,1\nb,1,5\n", "'a' is not a number: save the matrix alone, unlabelled"),
    "thousands.csv": ("4,000;1\n1;5,000\n", "line 1, column 1: '4,000' is ambiguous"),
    "mixed.csv": ("4.000,5;1\n1;5\n", "is ambiguous"),
    "vast.csv": ("1," * 10**6, "too large"),
    "empty.csv": ("", "no rows of numbers"),
}


@pytest.mark.parametrize("name", GOOD)
def test_each_form_gives_the_same_matrix(folder, name):
    case = case_of_file(Path(write(name, GOOD[name])))
    assert case.label == f"{4 if 'batch' in name else 1}x3 {name}"
    assert (read_matrices(Path(case.file)) == torch.tensor(A)).all()


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_exits_2_naming_the_cause(potrf_command, name):
    content, cause = BAD[name]
    result = potrf_command("test", "--input", write(name, content))
    assert (
        result.exit_code == 2
        and f"{name.partition(':')[0]}: " in result.output
        and cause in result.output
    )


@pytest.mark.parametrize("command", ["test", "bench", "compare", "profile"])
@pytest.mark.slow
def test_each_command_takes_several_files(potrf_command, write_entry, command):
    entry = write_entry("assert data.shape == (1, 3, 3); return right(data)")
    files = "--input", write("a.npy", A), "--input", write("b.npz:K", GOOD["two.npz:K"])
    entries = (entry, entry) if command == "compare" else ("--submission", entry)
    result = potrf_command(command, *entries, *files)
    assert result.exit_code == 0 and "1x3 a.npy" in result.stdout and "1x3 b.npz:K" in result.stdout


@pytest.mark.slow
def test_a_saved_run_finds_its_file_again_and_never_replaces_it(potrf_command, write_entry):
    arguments = "bench", "--input", write("a.npy", A), "--submission", write_entry(), "--json"
    assert potrf_command(*arguments, "a.npy").exit_code == 2
    assert potrf_command(*arguments, "run.json").exit_code == 0
    assert load_run(Path("run.json")).benchmarks[0].case == case_of_file(Path("a.npy"))
    assert "1x3 a.npy" in potrf_command("compare", "run.json", "entry.py").stdout


def test_no_output_replaces_a_file_that_is_given_with_a_key(potrf_command):
    given = write("a.npz:K", GOOD["two.npz:K"])
    result = potrf_command("bench", "--input", given, "--json", "a.npz")
    assert result.exit_code == 2 and "already uses that file" in result.output


def test_a_disguise_changes_no_rounding(backend):
    data = backend.input(2, 200)
    first, second = (backend.custom_kernel(each).abs() for each in (data, disguised(data, 1)))
    torch.testing.assert_close(2 * first, second)
    assert not torch.equal(data.sign(), disguised(data, 1).sign())
