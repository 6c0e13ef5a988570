# soft_sharing on dense data: each user of ml-100k has 20 or more interactions.
model: BPR
dataset: ml-100k
valid_metric: NDCG@10
learning_rate: 0.002
train_batch_size: 4096
eval_step: 5
stopping_step: 5
fused_optimizer: true
fair:
  seeds: [2020, 2021, 2022]
  train: [soft_sharing]
  backbone:
    - tune: {weight_decay: [0.0, 1e-5]}
