"""RecBole's settings, sorted by what they can change."""

from recbole.utils import dataset_arguments, training_arguments

# These keys change neither the split nor a trained model.
MEASURING = frozenset(
    {"fair", "metrics", "topk", "tail_ratio", "eval_batch_size", "data_path", "checkpoint_dir", "device"}
    | {"gpu_id", "use_gpu", "state", "show_progress", "log_wandb", "wandb_project", "loss_decimal_place"}
    | {"save_dataset", "dataset_save_path", "save_dataloaders", "dataloaders_save_path"}
)
# These keys matter only while a model is trained, so a checkpoint is evaluated without them.
OPTIMISING = frozenset(
    {*training_arguments, "valid_metric", "metric_decimal_place", "fused_optimizer", "csr_graph", "shuffle"}
    | {"fast"}
)
# These keys decide the data, the split or the protocol, and so must be the same for every method.
SHARED = frozenset(
    {*dataset_arguments, "seed", "eval_args", "repeatable", "valid_metric", "numerical_features", "encoding"}
    | {"model", "dataset", "transform"}
    | MEASURING
)
# RecBole's Config works these keys out from the others.
DERIVED = frozenset(
    {"MODEL_TYPE", "MODEL_INPUT_TYPE", "eval_type", "valid_metric_bigger", "single_spec", "local_rank"}
    | {"valid_neg_sample_args", "test_neg_sample_args"}
)
