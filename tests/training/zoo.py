"""Settings that make each of RecBole's models small."""


_SIZES = {
    **dict.fromkeys(["embedding_size", "hidden_size", "inner_size", "kg_embedding_size"], 8),
    "MAX_ITEM_LIST_LENGTH": 8,
    "epochs": 1,
    "train_batch_size": 256,
}
_ITEM_FEATURES = {
    "load_col": {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id", "kind", "tags"]}
}
_BOTH_FEATURES = {"load_col": {**_ITEM_FEATURES["load_col"], "user": ["user_id", "gender"]}}
_GRAPH = {
    "load_col": {
        "inter": ["user_id", "item_id", "timestamp"],
        "kg": ["head_id", "relation_id", "tail_id"],
        "link": ["item_id", "entity_id"],
    }
}
_OWN = {
    **{
        name: {**_ITEM_FEATURES, "selected_features": ["kind", "tags"]}
        for name in ["FDSA", "GRU4RecF", "SASRecF"]
    },
    **dict.fromkeys(["DIN", "DIEN"], _BOTH_FEATURES),
    "ConvNCF": {
        "embedding_size": 64,
        "cnn_channels": [1, 2, 2],
        "cnn_kernels": [4, 4],
        "cnn_strides": [4, 4],
    },
}


def small_settings(model):
    return {**_SIZES, **_OWN.get(model, {})}
