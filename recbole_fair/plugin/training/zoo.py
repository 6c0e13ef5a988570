"""The adapters of RecBole's models, and how a model finds its own."""

from dataclasses import replace
from typing import Any

from recbole.model.abstract_recommender import AutoEncoderMixin
from recbole.utils import ModelType

from recbole_fair.plugin.training import representations as vectors
from recbole_fair.plugin.training import targets
from recbole_fair.plugin.training.adapters import Adapter
from recbole_fair.plugin.training.representations import is_recbole

_registered: dict[type, Adapter] = {}


def register_adapter(model_class: type, adapter: Adapter) -> None:
    """Say how to train `model_class` and its subclasses.

    The fields that were given to `adapter` replace those that the class inherits.
    """
    _registered[model_class] = adapter


def adapter_for(model_class: type, config: Any) -> Adapter:
    """The nearest built-in adapter, under what each class from there down registers or defines."""
    layers = []
    for ancestor in model_class.__mro__:
        if "user_representation" in vars(ancestor):
            layers.append(Adapter(represent=_own_representation))
        if ancestor in _registered:
            layers.append(_registered[ancestor])
        if adapter := _built_in(ancestor, config):
            break
    else:
        adapter = Adapter(by_user=issubclass(model_class, AutoEncoderMixin))
    for layer in reversed(layers):
        adapter = layer.over(adapter)
    if getattr(model_class, "type", None) == ModelType.TRADITIONAL:
        adapter = replace(adapter, by_gradient=False)
    return adapter


def recbole_lineage(model_class: type) -> list[str]:
    """The names of RecBole's classes that the model is or derives from."""
    return [ancestor.__name__ for ancestor in model_class.__mro__ if is_recbole(ancestor)]


def _own_representation(model: Any, users: Any) -> Any:
    return model.user_representation(users)


def _built_in(model_class: type, config: Any) -> Adapter | None:
    if not is_recbole(model_class):
        return None
    name = model_class.__name__
    if name not in _ZOO and model_class.__module__.startswith("recbole.model.context_aware_recommender"):
        return Adapter(represent=vectors.token_rows(config["USER_ID_FIELD"]))
    return _ZOO.get(name)


def _each(names: str, adapter: Adapter) -> dict[str, Adapter]:
    return dict.fromkeys(names.split(), adapter)


def _sequence(*columns: str, **traits: Any) -> Adapter:
    return Adapter(encode=vectors.sequence_output(*columns), reuse="forward", **traits)


def _autoencoder(represent: vectors.Represent) -> Adapter:
    return Adapter(represent=represent, by_user=True, reuse="forward", reconstruct=targets.multinomial)


def _cdae_penalty(model: Any) -> Any:
    weights = (model.h_user.weight, model.h_item.weight)
    return sum(model.reg_weight_1 * w.norm(p=1) + model.reg_weight_2 * w.norm() for w in weights)


def _reg_loss(model: Any) -> Any:
    return model.reg_loss()


_TABLE = Adapter(represent=vectors.table("user_embedding"))
_GRAPH = Adapter(represent=vectors.propagated(), reuse="forward")
_PREFIX = ("ITEM_SEQ", "ITEM_SEQ_LEN")
_positions = vectors.sequence_output(*_PREFIX)

_ZOO: dict[str, Adapter] = {
    # General models
    **_each("BPR NNCF", _TABLE),
    "ConvNCF": replace(_TABLE, summed=True, penalty=_reg_loss),
    "LINE": replace(_TABLE, while_sharing=targets.line),
    "SimpleX": Adapter(represent=vectors.table("user_emb")),
    "NeuMF": Adapter(represent=vectors.neumf_tables),
    "DMF": Adapter(represent=vectors.dmf_tower),
    "NCEPLRec": Adapter(by_gradient=False),
    # Graph models
    **_each("LightGCN NGCF SpectralCF DGCF NCL", _GRAPH),
    "SGL": Adapter(represent=vectors.propagated("train_graph"), reuse="forward", summed=True),
    "GCMC": Adapter(
        represent=vectors.propagated("user_features", "item_features", method="GcEncoder"),
        reuse="GcEncoder.forward",
    ),
    # Autoencoders
    "MultiVAE": _autoencoder(vectors.multivae_mean),
    "MultiDAE": _autoencoder(vectors.multidae_code),
    "MacridVAE": _autoencoder(vectors.macridvae_means),
    "RecVAE": _autoencoder(vectors.recvae_mean),
    "CDAE": replace(
        _autoencoder(vectors.table("h_user")), reconstruct=targets.cdae, summed=True, penalty=_cdae_penalty
    ),
    "ENMF": replace(_TABLE, by_user=True, reconstruct=targets.enmf, summed=True, penalty=_reg_loss),
    "RaCT": Adapter(represent=vectors.multivae_mean, by_user=True, no_sharing="it learns from a critic"),
    **_each("DiffRec LDiffRec", Adapter(by_user=True, no_sharing="its target is its own input, denoised")),
    # Sequential models
    **_each("Caser HGN HRM NPE SHAN TransRec", _TABLE),
    "FPMC": Adapter(represent=vectors.table("UI_emb")),
    **_each(
        "FDSA GCSAN GRU4Rec GRU4RecF GRU4RecKG LightSANs NARM SASRec SASRecF SINE SRGNN STAMP",
        _sequence(*_PREFIX),
    ),
    **_each("CORE NextItNet", _sequence("ITEM_SEQ")),
    "FOSSIL": _sequence(*_PREFIX, "USER_ID"),
    "FEARec": _sequence(*_PREFIX, no_sharing="each target needs a real sequence that ends in it"),
    "GRU4RecCPR": Adapter(encode=vectors.last_position(_positions), reuse="forward", scores_pairs=False),
    "SASRecCPR": Adapter(
        encode=vectors.last_position(lambda model, rows: _positions(model, rows)[-1]),
        reuse="forward",
        scores_pairs=False,
    ),
    "S3Rec": Adapter(
        encode=vectors.last_position(
            lambda model, rows: model.forward(rows[model.ITEM_SEQ], bidirectional=False)
        ),
        reuse="forward",
    ),
    "BERT4Rec": Adapter(
        encode=vectors.last_position(vectors.bert4rec_positions),
        retarget=targets.bert4rec,
        masked=("POS_ITEMS", "MASK_INDEX"),
        negative_columns=("NEG_ITEMS",),
        has_loss=lambda model, rows: rows[model.MASK_INDEX].any(),
    ),
    "DIEN": Adapter(
        negative_columns=("NEG_ITEM_SEQ",),
        has_loss=lambda model, rows: (rows[model.ITEM_SEQ_LEN] > 1).any(),  # for its auxiliary loss
    ),
    # Context models that leave the shared table of the others unused
    **_each("LR FFM", Adapter()),
    # Knowledge-graph models
    **_each("CFKG CKE KGCN KGNNLS KTUP", _TABLE),
    **_each("KGAT KGIN", _GRAPH),
    "MKR": Adapter(represent=vectors.table("user_embeddings_lookup"), loss_method="calculate_rs_loss"),
}
