"""Each equation of scUNC against a naive float64 version."""

import itertools

import numpy as np
import pytest
import torch
from benchmarks import cases
from scipy.spatial.distance import cdist
from scipy.special import softmax
from support import simulated, views_of

from mucluster._math._backend import host
from mucluster._scunc._inputs import Scaling
from mucluster._scunc._layers import Dropout
from mucluster._scunc._losses import clustering_loss, reconstruction_loss
from mucluster._scunc._network import Network
from mucluster._scunc._noise import Halves
from mucluster._scunc._transformer import Transformer
from mucluster._space._joint import JointSpace


def affine(layer, x):
    return x @ host(layer.weight).astype(float) + host(layer.bias)


def perceptron(layers, x):
    for layer in layers:
        x = np.maximum(x, 0) if isinstance(layer, torch.nn.ReLU) else affine(layer, x)
    return x


@pytest.fixture(params=[None, 7], ids=["residual", "paper"])
def network(request, backend):
    network = Network([5, 3, 2], [8, 6], request.param, True, backend)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.3 * backend.normal(*parameter.shape)
    return network


def test_encoders_fusion_and_decoders(network, backend):
    x = backend.normal(20, 10)
    naive = host(x).astype(float)
    z = np.hstack([perceptron(e, v) for e, v in zip(network.encoders, np.split(naive, [5, 8], 1), strict=True)])
    z = z + naive if network.residual else z
    # With the cells as their own landmarks, this is the paper's attention across cells.
    structure = softmax(affine(network.query, z) @ affine(network.key, z).T / np.sqrt(z.shape[1]), axis=1)
    fused = affine(network.output, z + structure @ affine(network.value, z))
    decoded = np.hstack([perceptron(decoder, fused) for decoder in network.decoders])
    assert z.shape[1] == (10 if network.residual else 7)
    np.testing.assert_allclose(host(network(x, x)), fused, atol=1e-3)
    np.testing.assert_allclose(
        host(network.decode(network(x, x))), decoded + (fused if network.residual else 0), atol=1e-3
    )


@torch.no_grad()
def test_the_transformers_fusion_is_torchs_encoder_layer(backend):
    ours = Transformer([5, 3], [8], 6, True, backend).eval()
    for parameter in ours.parameters():
        parameter += 0.3 * backend.normal(*parameter.shape)
    theirs = torch.nn.TransformerEncoderLayer(6, nhead=1, dim_feedforward=256, device=backend.device).eval()
    projections = [ours.query, ours.key, ours.value]
    theirs.self_attn.in_proj_weight.copy_(torch.cat([layer.weight.T for layer in projections]))
    theirs.self_attn.in_proj_bias.copy_(torch.cat([layer.bias for layer in projections]))
    for linear, layer in {
        theirs.self_attn.out_proj: ours.output,
        theirs.linear1: ours.widen,
        theirs.linear2: ours.narrow,
    }.items():
        linear.load_state_dict({"weight": layer.weight.T, "bias": layer.bias})
    theirs.norm1 = ours.first_norm
    theirs.norm2 = ours.second_norm
    z = backend.normal(20, 6)
    np.testing.assert_allclose(host(ours.fuse(z, z)), host(theirs(z)), atol=1e-4)


def test_dropout_keeps_the_mean_and_acts_in_training_alone(backend):
    dropout, x = Dropout(0.25, backend), backend.tensor(np.ones((200, 100)))
    assert (host(dropout(x)) == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert host(dropout(x)).mean() == pytest.approx(1, abs=0.02)
    assert torch.equal(dropout.eval()(x), x)


def test_an_embedding_ignores_the_rest_of_its_batch(network, backend):
    x, landmarks = backend.normal(30, 10), backend.normal(8, 10)
    np.testing.assert_allclose(host(network(x[:2], landmarks)), host(network(x, landmarks))[:2], atol=1e-4)


def test_the_default_network_starts_as_the_identity(backend):
    network, x = Network([4, 2], [8], None, True, backend), backend.normal(9, 6)
    np.testing.assert_allclose(host(network.decode(network(x, x[:3]))), host(x), atol=1e-6)


def test_reconstruction_loss(backend):
    x, y = backend.normal(11, 7), backend.normal(11, 7)
    errors = (host(x).astype(float) - host(y)) ** 2
    weights = backend.tensor([1 / 5] * 5 + [1 / 2] * 2)
    assert float(reconstruction_loss(x, y, weights)) == pytest.approx(errors[:, :5].mean() + errors[:, 5:].mean())


@pytest.mark.parametrize("is_labelled", [True, False])
def test_clustering_loss(backend, is_labelled):
    z, centres = backend.normal(25, 3), backend.normal(4, 3)
    labels = backend.rng.integers(4, size=25) if is_labelled else cdist(host(z), host(centres)).argmin(1)
    scores = backend.rng.random((4, 4))
    np.fill_diagonal(scores, 1)
    mu, cells = host(centres).astype(float), host(z).astype(float)
    gaps = [np.linalg.norm(a - b) for a, b in itertools.combinations(mu, 2)]
    total = sum(
        scores[c, i] / scores[c].sum() * np.sum((cell - mu[i]) ** 2)
        for cell, c in zip(cells, labels, strict=True)
        for i in range(4)
    )
    loss = clustering_loss(z, centres, backend.tensor(scores), backend.index(labels) if is_labelled else None)
    expected = (1 + np.std(gaps)) / np.mean(gaps) * total / 25
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_the_halves_of_a_cell_differ_by_as_much_as_two_halves_of_its_reads(backend):
    mdata = simulated(600)
    space, cells = JointSpace.fit(views_of(mdata), backend)
    scaling = Scaling.fit(cells, "reduced", backend)
    rows = np.arange(600)
    read = scaling.inputs(cells, rows, backend)
    shown, target = map(host, Halves.draw(cells, scaling, read, backend).pair(read(rows), rows, 1, backend))
    first, second = (host(space.transform(views_of(half), backend).joint) for half in cases.halves(mdata))
    n_genes = cells.widths[0]
    expected = ((first - second) * scaling.factor)[:, :n_genes].std()
    assert (shown - target)[:, :n_genes].std() == pytest.approx(expected, rel=0.1)
    np.testing.assert_allclose((shown + target)[:, :n_genes] / 2, host(read(rows))[:, :n_genes], atol=1e-4)
    np.testing.assert_array_equal(target[:, n_genes:], host(read(rows))[:, n_genes:])
