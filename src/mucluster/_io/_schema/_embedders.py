"""Each method's parameters, history and part of the stored model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from ..._cluster._embedder import Embedder
from ..._plnmfg._embedder import Factors, PlnmfgEmbedder, Programmes
from ..._plnmfg._settings import PlnmfgSettings, Start
from ..._scunc._embedder import Encoder, Layer, ScuncEmbedder
from ..._scunc._inputs import Scaling
from ..._scunc._settings import Architecture, InputFeatures, ScuncSettings
from ..._scunc._train import Epoch
from ..._space._joint import JointSpace
from .._group import Group
from .._result import Method

_AUTO: Literal["auto"] = "auto"
_ALL: Literal["all"] = "all"


@dataclass(frozen=True)
class EmbedderFields:
    """The fields that an embedder adds to three groups of the record."""

    params: dict[str, object]
    history: dict[str, object]
    model: dict[str, object]


def write_embedder(embedder: Embedder, names: Sequence[str]) -> EmbedderFields:
    """Write either method. `names` are those of the modalities."""
    if isinstance(embedder, ScuncEmbedder):
        return _write_scunc(embedder)
    if isinstance(embedder, PlnmfgEmbedder):
        return _write_plnmfg(embedder, names)
    raise TypeError(f"There is no stored format for {type(embedder).__name__}.")


def read_embedder(method: Method, record: Group, space: JointSpace) -> tuple[Embedder, int]:
    """Read either method. Also return the number of coordinates in which it forms clusters."""
    if method == "plnmfg":
        return _read_plnmfg(record, space), sum(space.widths)
    embedder = _read_scunc(record, space)
    return embedder, embedder.encoder.landmarks.shape[1]


def _write_scunc(embedder: ScuncEmbedder) -> EmbedderFields:
    settings = embedder.settings
    encoder = embedder.encoder
    params: dict[str, object] = {
        "features": settings.features,
        "architecture": settings.architecture,
        "hidden_layers": settings.hidden_layers,
        "code_size": settings.code_size,
        "attention": settings.attention,
        "n_landmarks": settings.n_landmarks,
        "noise": settings.noise,
        "modality_dropout": settings.modality_dropout,
        "learning_rate": settings.learning_rate,
        "batch_size": settings.batch_size,
        "epoch_size": settings.epoch_size,
        "pretrain_epochs": settings.pretrain_epochs,
        "clustering_weight": settings.clustering_weight,
        "reconstruction_weight": settings.reconstruction_weight,
    }
    history: dict[str, object] = {
        "reconstruction": [epoch.reconstruction for epoch in embedder.epochs],
        "clustering": [epoch.clustering for epoch in embedder.epochs],
        "n_clusters": [epoch.n_clusters for epoch in embedder.epochs],
    }
    names = settings.network.layer_shapes(encoder.scaling.widths, settings.hidden_layers, settings.fixed_code_size)
    layers = zip(names, encoder.layers, strict=True)
    stored = {
        "scaling": {"offset": encoder.scaling.offset, "factor": encoder.scaling.factor},
        "layers": {name: {"weight": layer.weight, "bias": layer.bias} for name, layer in layers},
        "landmarks": encoder.landmarks,
    }
    return EmbedderFields(params, history, {"embedder": stored})


def _read_scunc(record: Group, space: JointSpace) -> ScuncEmbedder:
    params = record.group("params")
    settings = ScuncSettings(
        features=params.choice("features", get_args(InputFeatures)),
        architecture=params.choice("architecture", get_args(Architecture)),
        hidden_layers=params.counts("hidden_layers", "layers").tolist(),
        code_size=params.count_or("code_size", _AUTO),
        attention=params.flag("attention"),
        n_landmarks=params.count("n_landmarks"),
        noise=params.number("noise"),
        modality_dropout=params.number("modality_dropout"),
        learning_rate=params.number("learning_rate"),
        batch_size=params.count("batch_size"),
        epoch_size=params.count_or("epoch_size", _ALL),
        pretrain_epochs=params.count("pretrain_epochs"),
        clustering_weight=params.number("clustering_weight"),
        reconstruction_weight=params.number("reconstruction_weight"),
    )
    embedder = ScuncEmbedder(settings)
    embedder.encoder = _read_encoder(record.group("model").group("embedder"), settings, space)
    history = record.group("history")
    epochs = zip(
        history.numbers("reconstruction", "epochs").tolist(),
        history.numbers("clustering", "epochs").tolist(),
        history.counts("n_clusters", "epochs").tolist(),
        strict=True,
    )
    embedder.epochs = [Epoch(*values) for values in epochs]
    return embedder


def _read_encoder(stored: Group, settings: ScuncSettings, space: JointSpace) -> Encoder:
    n_features = [len(fitted.chosen_features) for fitted in space.modalities]
    widths = space.widths if settings.features == "reduced" else n_features
    stored_scaling = stored.group("scaling")
    scaling = Scaling(
        features=settings.features,
        widths=widths,
        offset=stored_scaling.numbers("offset", sum(widths)),
        factor=stored_scaling.numbers("factor", sum(widths)),
    )
    layers = []
    for name, shape in settings.network.layer_shapes(widths, settings.hidden_layers, settings.fixed_code_size).items():
        layer = stored.group("layers").group(name)
        layers.append(Layer(layer.numbers("weight", *shape), layer.numbers("bias", shape[-1])))
    code_size = len(layers[-1].bias)
    return Encoder(scaling, layers, stored.numbers("landmarks", "attended", code_size))


def _write_plnmfg(embedder: PlnmfgEmbedder, names: Sequence[str]) -> EmbedderFields:
    settings = embedder.settings
    factors = embedder.factors
    params: dict[str, object] = {
        "n_factors": settings.n_factors,
        "start": settings.start,
        "background": settings.background,
        "impute": settings.impute,
        "imputation_penalty": settings.imputation_penalty,
        "pseudo_label_weight": settings.pseudo_label_weight,
        "adaptive_weights": settings.adaptive_weights,
        "weight_priors": settings.weight_priors,
        "weight_exponent": settings.weight_exponent,
        "centroid_weight": settings.centroid_weight,
        "graph_weight": settings.graph_weight,
        "binary_graph": settings.binary_graph,
        "max_iter": settings.max_iter,
        "tol": settings.tol,
    }
    programmes = {
        name: {"loadings": own.loadings, "weight": own.weight, "threshold": own.threshold}
        for name, own in zip(names, factors.programmes, strict=True)
    }
    model = {"programmes": programmes, "adaptive_weights": factors.adaptive_weights, "converged": factors.converged}
    return EmbedderFields(params, {"objective": factors.objective}, model)


def _read_plnmfg(record: Group, space: JointSpace) -> PlnmfgEmbedder:
    params = record.group("params")
    settings = PlnmfgSettings(
        n_factors=params.count_or("n_factors", _AUTO),
        start=params.choice("start", get_args(Start)),
        background=params.flag("background"),
        impute=params.flag("impute"),
        imputation_penalty=params.number("imputation_penalty"),
        pseudo_label_weight=params.number("pseudo_label_weight"),
        adaptive_weights=params.flag("adaptive_weights"),
        weight_priors=params.flag("weight_priors"),
        weight_exponent=params.number("weight_exponent"),
        centroid_weight=params.number("centroid_weight"),
        graph_weight=params.number("graph_weight"),
        binary_graph=params.flag("binary_graph"),
        max_iter=params.count("max_iter"),
        tol=params.number("tol"),
    )
    model = record.group("model")
    programmes: list[Programmes] = []
    for fitted in space.modalities:
        stored = model.group("programmes").group(fitted.name)
        n_factors = programmes[0].loadings.shape[1] if programmes else "factors"
        loadings = stored.numbers("loadings", len(fitted.chosen_features), n_factors)
        programmes.append(Programmes(loadings, stored.number("weight"), stored.number("threshold")))
    embedder = PlnmfgEmbedder(settings)
    embedder.factors = Factors(
        programmes=programmes,
        adaptive_weights=model.numbers("adaptive_weights", len(programmes)),
        objective=record.group("history").numbers("objective", "iterations").tolist(),
        converged=model.flag("converged"),
    )
    return embedder
