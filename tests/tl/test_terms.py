"""At the tools' defaults, each term of the papers moves the quantity that it is there for."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import dense, simulated

import mucluster as mc
from mucluster._math._backend import host
from mucluster._plnmfg._solve import Factorisation
from mucluster._scunc._train import Adam, Trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def inside(monkeypatch):
    """Run a tool, and return its trainer or its factorisation."""
    made = []
    for cls in (Trainer, Factorisation):

        def remember(self, *arguments, original=cls.__init__, **options):
            original(self, *arguments, **options)
            made.append(self)

        monkeypatch.setattr(cls, "__init__", remember)

    def run(tool, mdata=None, **options):
        tool(simulated(1000) if mdata is None else mdata, **options)
        return made[-1]

    return run


@torch.no_grad()
def squared_error(trainer, corrupt=lambda x: x):
    """Return the network's error on each column, and that of predicting the column's mean."""
    x = trainer.read(np.arange(trainer.n_cells))
    output = trainer.network.decode(trainer.network(corrupt(x), trainer.landmarks))
    return host((output - x).square().mean(0)), host(x.var(0))


def with_noise(x):
    return x + 0.5 * x.std(0) * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))


def test_the_default_network_learns_to_remove_noise(inside):
    error, baseline = squared_error(inside(mc.tl.scunc), with_noise)
    assert error.mean() < 0.25 * baseline.mean()
    for without in ({"noise": 0}, {"reconstruction_weight": 0}):
        assert error.mean() < 0.8 * squared_error(inside(mc.tl.scunc, **without), with_noise)[0].mean()


def test_hiding_modalities_teaches_one_to_predict_another(inside):
    def share_unexplained(trainer):
        is_rna = np.arange(sum(trainer.scaling.widths)) < trainer.scaling.widths[0]
        error, baseline = squared_error(trainer, lambda x: x * torch.from_numpy(is_rna))
        return error[~is_rna].sum() / baseline[~is_rna].sum()

    shares = [share_unexplained(inside(mc.tl.scunc, **options)) for options in ({}, {"modality_dropout": 0})]
    assert shares[0] < 0.4 < 0.8 * shares[1]


def test_the_trained_network_relies_on_its_attention(inside):
    trainer = inside(mc.tl.scunc)
    error = squared_error(trainer, with_noise)[0].mean()
    trainer.network.attention = False
    assert squared_error(trainer, with_noise)[0].mean() > 1.1 * error


def test_the_default_fit_minimises_the_sum_of_both_losses(mdata, monkeypatch):
    losses = []
    step = Adam.step
    monkeypatch.setattr(Adam, "step", lambda self, loss, rate: (losses.append(loss.item()), step(self, loss, rate)))
    mc.tl.scunc(mdata)
    history = {name: values[-1] for name, values in mdata.uns["scunc"]["history"].items()}
    assert history["clustering"] > 1
    assert np.mean(losses[-2:]) == pytest.approx(100 * history["reconstruction"] + 10 * history["clustering"])


def test_the_clustering_loss_tightens_the_clusters():
    def spread_within_clusters(**options):
        mdata = mc.tl.scunc(simulated(1000), patience=30, copy=True, **options)
        points = pd.DataFrame(mdata.obsm["X_scunc"], mdata.obs_names)
        return points.groupby(mdata.obs["scunc"], observed=True).var().mean().sum() / points.var().sum()

    assert spread_within_clusters() < 0.9 * spread_within_clusters(clustering_weight=0)


def test_the_papers_network_reconstructs_better_than_the_mean(inside, mdata):
    trainer = inside(mc.tl.scunc, mdata, preset="paper", pretrain_epochs=40, batch_size=64, patience=1)
    error, baseline = squared_error(trainer)
    n_genes = trainer.scaling.widths[0]
    assert error[:n_genes].mean() < 0.98 * baseline[:n_genes].mean()
    assert error[n_genes:].mean() < 0.5 * baseline[n_genes:].mean()
    assert mc.metrics.purity(mdata.obs["cell_type"], mdata.obs["scunc"]) > 0.95


def unexplained(target, v):
    """Return the share of a table's sum of squares that no linear map from the rows of `v` gives."""
    target = host(target).T
    residual = target - host(v).T @ np.linalg.lstsq(host(v).T, target)[0]
    return np.square(residual).sum() / np.square(target).sum()


TERMS = {
    "pseudo_label_weight": lambda fit: sum(unexplained(y, fit.v) for y in fit.y),
    "centroid_weight": lambda fit: unexplained(fit.v, fit.g),
    "graph_weight": lambda fit: fit.laplacian.roughness(fit.g),
}


@pytest.mark.parametrize("weight", TERMS)
def test_each_penalty_of_plnmfg_lowers_its_own_misfit(inside, weight):
    fits = [inside(mc.tl.plnmfg, simulated(1000, separation=0.5), **options) for options in ({}, {weight: 0})]
    assert TERMS[weight](fits[0]) < 0.98 * TERMS[weight](fits[1])


def test_imputation_lets_the_model_expect_more_where_a_count_is_zero(inside):
    def expected_at_zeros(fit):
        zeros = dense(fit.data[0].operator.block) == 0
        return np.quantile(host(fit.v.T @ fit.u[0])[zeros], 0.999)

    assert expected_at_zeros(inside(mc.tl.plnmfg)) > 1.02 * expected_at_zeros(inside(mc.tl.plnmfg, impute=False))


def test_adaptive_weights_move_to_the_modality_that_is_fitted_better(inside):
    adaptive = inside(mc.tl.plnmfg)
    fixed = inside(mc.tl.plnmfg, adaptive_weights=False)
    assert adaptive.a[1] > fixed.a[1] + 0.005  # The 14 proteins, beside 400 genes.
    np.testing.assert_array_equal(fixed.a, fixed.priors)
