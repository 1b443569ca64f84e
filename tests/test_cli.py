import base64
import os
import re
import resource
import subprocess
import sys

import h5py
import mudata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import finds_types, join, like, simulated, table_of

import mucluster as mc
from mucluster._cli import main
from mucluster._io._names_table import read_names


@pytest.fixture
def here(tmp_path, monkeypatch, mdata):
    monkeypatch.chdir(tmp_path)
    mdata.write("in.h5mu")
    return tmp_path


def test_help_and_import_load_nothing_heavy():
    code = "import sys, mucluster, mucluster._cli as c\ntry: c.main(['run', '--help'])\nfinally: print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "--n-clusters" in words
    assert not {"torch", "scanpy", "numpy"} & set(words)


def test_demo(capsys):
    assert main(["demo", "--cells", "1500"]) == 0
    assert [float(x) > 0.95 for x in re.findall(r"ARI (\S+),", capsys.readouterr().out)] == [True, True]


def test_options_reach_the_tools(here, mdata):
    options = "--tool both -k 3 --modalities rna,adt=generic --weights rna=3,adt=1 --key-added x --seed 4 --csv out.csv"
    assert main(["run", "in.h5mu", "-o", "out.h5mu", *options.split()]) == 0
    result, table = mudata.read_h5mu("out.h5mu"), pd.read_csv("out.csv", index_col="cell", dtype={"x_scunc": str})
    for key in ("x_scunc", "x_plnmfg"):
        assert (result.obs[key].nunique(), result.uns[key]["params"]["rng"]) == (3, 4)
        assert result.uns[key]["modalities"]["adt"]["kind"] == "generic"
    assert table["x_scunc"].to_dict() == result.obs["x_scunc"].to_dict()
    assert (table["x_plnmfg_weight_rna"] == 0.75).all()
    assert (result["rna"].X != mdata["rna"].X).nnz == 0


@pytest.mark.parametrize("layout", ["feature_types", "obsm", "plain"])
def test_an_h5ad(here, mdata, layout):
    rna, adt = mdata["rna"], mdata["adt"]
    adata = like(rna, rna.X, obsm={"protein_expression": table_of(adt)} if layout == "obsm" else {})
    if layout == "feature_types":
        adata = like(rna, sparse.hstack([rna.X, adt.X], "csr"))
        adata.var["feature_types"] = ["Gene Expression"] * 400 + ["Antibody Capture"] * 14
    adata.obs["run"], adata.raw = mdata.obs["batch"], adata.copy()
    adata.write("in.h5ad")
    assert main(["run", "in.h5ad", "-o", "out.h5mu", "--batch-key", "run"]) == 0
    result = mudata.read_h5mu("out.h5mu")
    assert list(result.mod) == ["rna", "adt"][: 1 + (layout != "plain")]
    assert result["rna"].raw.shape == rna.shape
    assert finds_types(result.obs["scunc"], mdata, 0.9)


def test_the_output_avoids_the_traps_of_seurats_reader(here, mdata):
    mdata.obs["wanted"] = np.arange(500) >= 100
    mdata.write("in.h5mu")
    assert main(["run", "in.h5mu", "-o", "out.h5mu", "--mask-obs", "wanted"]) == 0
    encodings = set()
    with h5py.File("out.h5mu") as file:
        file.visititems(lambda _, item: encodings.add(item.attrs.get("encoding-type")))
        for obs in (file["obs"], file["mod/rna/obs"], file["mod/adt/obs"]):
            assert obs["scunc/codes"][:].min() == 0
            assert set(obs["scunc/categories"][:][obs["scunc/codes"][:100]]) == {b"unassigned"}
            assert "scunc_confidence" in obs
    assert "nullable-string-array" not in encodings
    result = mc.tl.cut(mudata.read_h5mu("out.h5mu"), 2, copy=True)
    assert result.obs["scunc_2"].notna().sum() == 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nope.h5mu -o out.h5mu", "does not exist"),
        ("in.h5mu -o in.h5mu", "Pass --force"),
        ("in.h5mu -o out.csv", "must be named"),
        ("in.h5mu -o nope/out.h5mu", "folder does not exist"),
        ("in.h5mu -o out.h5mu --csv in.h5mu -f", "file of their own"),
        ("in.h5mu -o out.h5mu --batch-key nope", "no column 'nope'"),
        ("in.h5mu -o out.h5mu --weights rna", "--weights takes pairs"),
        ("broken.h5mu -o out.h5mu", "Cannot read broken.h5mu"),
        ("object.rds -o out.h5mu", "MuDataSeurat"),
        (". -o out.h5mu", "10x mtx folder"),
    ],
)
def test_a_failure_is_one_message_and_writes_nothing(here, capsys, arguments, message):
    (here / "broken.h5mu").write_bytes((here / "in.h5mu").read_bytes()[:5000])
    (here / "object.rds").touch()
    before = {path: path.read_bytes() for path in here.iterdir()}
    assert main(["run", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_the_output_has_names_and_columns_that_seurat_takes(here, mdata):
    rna = like(mdata["rna"], mdata["rna"].X.astype("int32"), ["A", "A", *mdata["rna"].var_names[2:]])
    data = join(**{"Gene Expression": rna, "Antibody Capture": mdata["adt"]})
    data.obs["flag"] = pd.array([True, None] * 250, "boolean")
    data.obs["donor"] = pd.Categorical(["a", None, "c", "c"] * 125, list("abc"))
    data.obsm["X_own"] = np.arange(1000.0).reshape(500, 2)
    data.write("in.h5mu")
    assert main(["run", "in.h5mu", "-o", "out.h5mu", "--weights", "Gene Expression=1,Antibody Capture=3"]) == 0
    result = mudata.read_h5mu("out.h5mu")
    assert list(result.mod) == ["Gene_Expression", "Antibody_Capture"]
    first = result["Gene_Expression"]
    assert (first.X.dtype.kind, list(first.var_names[:2])) == ("f", ["A", "A-1"])
    assert list(first.obs["donor"].cat.categories) == ["a", "c", "NA"]
    assert result.obs["donor"].equals(data.obs["donor"])
    np.testing.assert_array_equal(result.obs["flag"], [1, np.nan] * 250)
    np.testing.assert_array_equal(result.obsm["X_own"], data.obsm["X_own"])
    assert mc.tl.stability(result, n_runs=1)["jaccard"].min() > 0.9


@pytest.mark.parametrize("room", [0.2, 1])
def test_a_write_that_runs_out_of_room_damages_nothing(here, room):
    before = (here / "in.h5mu").read_bytes()
    command = [sys.executable, "-m", "mucluster", "run", "in.h5mu", "-o", "in.h5mu", "-f", "--csv", "out.csv"]

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(room * len(before)),) * 2)

    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    assert result.returncode == 1
    assert [line[:33] for line in result.stderr.splitlines()] == ["mucluster: error: Could not write"]
    assert (here / "in.h5mu").read_bytes() == before
    assert [path.name for path in here.iterdir()] == ["in.h5mu"]


def test_a_kill_while_writing_damages_nothing(here, monkeypatch):
    before = (here / "in.h5mu").read_bytes()

    def killed(_, __, path):
        path.write_bytes(b"half")
        os.kill(os.getpid(), 15)

    monkeypatch.setattr("mucluster._io._export.write_h5mu", killed)
    assert main(["run", "in.h5mu", "-o", "in.h5mu", "--force"]) == 130
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {"in.h5mu": before}


def test_names_stay_text_in_the_report_and_the_csv(here, mdata):
    for adata in mdata.mod.values():
        adata.obs_names = ["=1+1", *adata.obs_names[1:]]
    mdata["adt"].var_names = [f"<script>{i}" for i in range(14)]
    join(rna=mdata["rna"], **{"<b>$x^$": mdata["adt"]}).write("in.h5mu")
    assert main(["run", "in.h5mu", "-o", "out.h5mu", "--report", "report.html", "--csv", "out.csv"]) == 0
    page = (here / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<b>|https?:", page)
    assert [base64.b64decode(x)[1:4] for x in re.findall('base64,(.*?)"', page)] == [b"PNG"] * page.count("<img")
    assert page.count("<img") >= 4
    assert page.index("What needs attention") < page.index("<img")
    assert np.isfinite(mudata.read_h5mu("out.h5mu").obsm["X_scunc_umap"]).all()
    assert "'=1+1" in set(pd.read_csv("out.csv")["cell"])


CLUSTERS = ["0", "1", "2", "4.0", "4.1"]


@pytest.mark.parametrize(
    "text",
    [
        '0,T\N{GREEK SMALL LETTER GAMMA}\n1,\n2,drop\n4.0,=B\n4.1,"DC, type 1"\n',
        "\ufeffcluster;name\r\n0;T\N{GREEK SMALL LETTER GAMMA} \r\n1;\r\n2;Drop\r\n4;=B\r\n4,1;DC, type 1\r\n;\r\n",
        "4,1\tDC, type 1\t\n0\tT\N{GREEK SMALL LETTER GAMMA}\t\n2\tdrop\t\n4\t=B\t",
    ],
)
def test_a_table_of_names_as_spreadsheets_save_it(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    assert read_names(tmp_path / "names.csv", CLUSTERS) == {
        "0": "T\N{GREEK SMALL LETTER GAMMA}",
        "2": None,
        "4.0": "=B",
        "4.1": "DC, type 1",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,naïve".encode("cp1252"), "CSV UTF-8"),
        (b"7,T", "cluster '7'"),
        (b"4.1,T\n4.1,B", "twice"),
        (b"0,DC, type 1", "more than two columns"),
        (b"T\nB", "two columns"),
        (b"cluster,name\n0,", "no cluster a name"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, content, message):
    (tmp_path / "names.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_names(tmp_path / "names.csv", CLUSTERS)


def test_annotate(here):
    (here / "names.csv").write_text("0,=T\n1,drop\n")
    assert main(["run", "in.h5mu", "-o", "fit.h5mu"]) == 0
    command = ["annotate", "fit.h5mu", "names.csv", "-o", "out.h5mu", "--key-added", "named"]
    assert main([*command, "--csv", "names.csv", "--force"]) == 1
    assert main([*command, "--csv", "out.csv"]) == 0
    assert list(mudata.read_h5mu("out.h5mu")["adt"].obs["named"].cat.categories) == ["=T", "2", "3", "unassigned"]
    assert "'=T" in set(pd.read_csv("out.csv")["named"])


def test_ingest(here):
    simulated()[::3].copy().write("query.h5mu")
    assert main(["run", "in.h5mu", "-o", "reference.h5mu"]) == 0
    assert (
        main(
            ["ingest", "query.h5mu", "-r", "reference.h5mu", "-o", "out.h5mu", "--obs", "cell_type", "--csv", "out.csv"]
        )
        == 0
    )
    result = mudata.read_h5mu("out.h5mu")
    assert finds_types(result.obs["scunc"], result)
    assert list(pd.read_csv("out.csv")["scunc_cell_type"]) == list(result.obs["cell_type"])


def test_every_real_format(real, tmp_path, capsys):
    refusals = {"seurat_v3_scaled_malformed.h5mu": "ScaleData", "pbmc_granulocyte_ff_bc_ex.h5": "Too few cells"}
    for path in (real / "formats").iterdir():
        status = main(["run", str(path), "-o", str(tmp_path / "out.h5mu"), "--force", "--tool", "both"])
        assert status == (path.name in refusals)
        assert refusals.get(path.name, "") in capsys.readouterr().err
        if not status:
            assert mudata.read_h5mu(tmp_path / "out.h5mu").obs[["scunc", "plnmfg"]].notna().all().all()
