"""The recovery of planted, overlapping programmes of genes and peaks, beside NMF and MOFA+."""

import contextlib
import io

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.metrics import average_precision_score

import mucluster as mc

from .measure import parallel, show

N_TYPES = 6
N_ACTIVITIES = 4
N_PROGRAMMES = N_TYPES + N_ACTIVITIES
N_FACTORS = N_PROGRAMMES + 1  # Every method gets one for the background.
SHAPES = {"rna": (1500, 80, 600), "atac": (3000, 200, 500)}  # Features, those of a programme, and reads.


def planted(seed, n_cells=3000, depth=1.0):
    """Return counts, each cell's usage of each programme, and the programmes' members by modality.

    A cell has the programme of its type, and each of four others with a chance of a quarter. A programme raises its
    features fivefold at full usage, and shares a quarter of them with the next.
    """
    rng = np.random.default_rng(seed)
    identities = np.eye(N_TYPES)[rng.choice(N_TYPES, n_cells, p=rng.dirichlet(np.full(N_TYPES, 4)))]
    activities = (rng.random((n_cells, N_ACTIVITIES)) < 0.25) * rng.uniform(0.3, 1.2, (n_cells, N_ACTIVITIES))
    usage = np.hstack([identities * rng.uniform(0.7, 1.3, (n_cells, 1)), activities])
    modalities = {}
    members = {}
    for name, (n_features, size, reads) in SHAPES.items():
        starts = rng.permutation(N_PROGRAMMES)[:, None] * (3 * size // 4)
        members[name] = (starts <= np.arange(n_features)) & (np.arange(n_features) < starts + size)
        rates = rng.lognormal(0, 1, n_features) * (1 + 4 * usage @ members[name])
        rates *= depth * reads * rng.lognormal(0, 0.3, (n_cells, 1)) / rates.sum(1, keepdims=True)
        var = pd.DataFrame(index=[f"{name}{i}" for i in range(n_features)])
        modalities[name] = AnnData(sparse.csr_matrix(rng.poisson(rates), dtype="f4"), var=var)
    return MuData(modalities), usage, members


def recovery(usage, members, factors, scores):
    """Match each programme to the factor that follows its usage best, and see how that factor ranks its members."""
    correlations = np.nan_to_num(np.corrcoef(usage.T, factors.T)[:N_PROGRAMMES, N_PROGRAMMES:])
    matches = np.abs(correlations).argmax(1)
    best = correlations[np.arange(N_PROGRAMMES), matches]
    row = {"usage, correlation": np.abs(best).mean()}
    for name, own in members.items():
        ranked = scores[name][:, matches] * np.sign(best)
        row[f"{name}, average precision"] = np.mean(list(map(average_precision_score, own, ranked.T)))
    return row


def by_plnmfg(mdata, seed):
    mc.tl.plnmfg(mdata, n_factors=N_FACTORS, rng=seed)
    table = mc.tl.top_features(mdata, mdata.n_vars)
    ranks = table.pivot(index="feature", columns="factor", values="rank").reindex(columns=range(N_FACTORS))
    scores = {name: (1 / ranks.reindex(adata.var_names)).fillna(0).to_numpy() for name, adata in mdata.mod.items()}
    return mdata.obsm["X_plnmfg"], scores


def _normalised(mdata):
    """Log-normalised, with unit variance: the peers recover the programmes better that way."""
    blocks = []
    for adata in mdata.mod.values():
        counts = adata.X.toarray()
        totals = counts.sum(1, keepdims=True)
        values = np.log1p(counts / totals * np.median(totals))
        blocks.append(values / values.std(0).clip(min=0.01))
    return blocks


def by_nmf(mdata, seed):
    model = NMF(N_FACTORS, init="nndsvda", max_iter=500, random_state=seed)
    factors = model.fit_transform(np.hstack(_normalised(mdata)))
    return factors, dict(zip(SHAPES, np.split(model.components_.T, [SHAPES["rna"][0]]), strict=True))


def by_mofa(mdata, seed):
    from mofapy2.run.entry_point import entry_point

    with contextlib.redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_options(use_float32=True)
        model.set_data_matrix([[block] for block in _normalised(mdata)], likelihoods=["gaussian"] * 2)
        model.set_model_options(factors=N_FACTORS)
        model.set_train_options(seed=seed, convergence_mode="fast", quiet=True)
        model.build()
        model.run()
    nodes = model.model.nodes
    return nodes["Z"].getExpectation(), dict(zip(SHAPES, nodes["W"].getExpectation(), strict=True))


METHODS = {"plnmfg": by_plnmfg, "scikit-learn's NMF": by_nmf, "MOFA+": by_mofa}


def _run(method, depth, seed):
    mdata, usage, members = planted(seed, depth=depth)
    return {"method": f"{method}, depth {depth}", **recovery(usage, members, *METHODS[method](mdata, seed))}


def programmes(arguments):
    jobs = [(method, depth, seed) for depth in (1, 0.25) for method in METHODS for seed in range(arguments.seeds)]
    show("Planted programmes", pd.DataFrame(parallel(_run, jobs)).groupby("method", sort=False).mean())
