# EASE on the first split of soft_sharing.yaml, for scale. Its items × items matrices took about 10 GB on Health.
model: EASE
dataset: [amazon-beauty, amazon-grocery, amazon-health]
valid_metric: NDCG@10
