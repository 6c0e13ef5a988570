# EASE on the first split of soft_sharing.yaml, for scale. It holds an items × items matrix.
model: EASE
dataset: [amazon-beauty, amazon-grocery]
valid_metric: NDCG@10
