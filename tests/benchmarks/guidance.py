"""PLNMFG with a tenth of the cells labelled, beside the unguided fit and a nearest-neighbour classifier."""

import numpy as np
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier

from . import cases
from .measure import label, parallel, show

FILES = (
    "panel/bmnc_reduced",
    "panel/pbmc10k_cite",
    "panel/pbmc10k_multiome_reduced",
    "panel/pbmc_hao_small",
    "panel/scicar_kidney",
    "panel/snare_cortex",
    "shallow/pairedtag_h3k27me3",
    "wider/patchseq_m1_3mod",
    "wider/paul15_trajectory",
)


def named(clusters, given):
    """Give each cell the commonest of the given labels in its cluster."""
    names = pd.crosstab(clusters, given).idxmax(axis=1)
    return clusters.astype(object).map(names)


def accuracies(path, seed):
    """Return each method's share of right labels among the cells whose label it was not given."""
    mdata, truth = cases.load(path)
    truth = truth.astype(object)
    is_given = truth.notna() & (np.random.default_rng(seed).random(mdata.n_obs) < 0.1)
    given = truth.where(is_given)
    mdata.obs["given"] = given
    guesses = {"guided": named(label("plnmfg", mdata, pseudo_labels="given", rng=seed), given)}
    guesses["unguided"] = named(label("plnmfg", mdata, rng=seed), given)

    # scUNC's embedding stays close to the joint space, and is a better place to look for neighbours than the factors.
    label("scunc", mdata, rng=seed)
    points = np.nan_to_num(mdata.obsm["X_scunc"])
    for n_neighbors in (5, 15):
        classifier = KNeighborsClassifier(n_neighbors, weights="distance").fit(points[is_given], given[is_given])
        guesses[f"{n_neighbors} neighbours"] = classifier.predict(points)
    row = {name: (truth == guess)[truth.notna() & ~is_given].mean() for name, guess in guesses.items()}
    return {"data": path.stem, **row}


def unlabelled_type(path, seed):
    """Leave the third commonest type without labels. Return the F1 of its best cluster, guided and unguided."""
    mdata, truth = cases.load(path)
    is_left_out = truth == truth.value_counts().index[2]
    mdata.obs["given"] = truth.where(~is_left_out & (np.random.default_rng(seed).random(mdata.n_obs) < 0.1))
    row = {"data": path.stem}
    for name, column in {"guided": "given", "unguided": None}.items():
        clusters = label("plnmfg", mdata, pseudo_labels=column, rng=seed)[truth.notna()]
        inside = clusters[is_left_out].value_counts()
        row[name] = (2 * inside / (clusters.value_counts() + is_left_out.sum())).max()
    return row


def guidance(arguments):
    jobs = [(arguments.folder / f"{name}.h5mu", seed) for name in FILES for seed in range(arguments.seeds)]
    for title, measure in {"Accuracy": accuracies, "F1 of a type without labels": unlabelled_type}.items():
        table = pd.DataFrame(parallel(measure, jobs)).groupby("data").mean()
        table.loc["mean"] = table.mean()
        show(title, table)
