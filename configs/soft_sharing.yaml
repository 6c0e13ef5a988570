# soft_sharing against a tuned backbone, with all items ranked. soft_sharing_tuning.yaml chose the regularisation.
model: BPR
dataset: [amazon-beauty, amazon-grocery, amazon-health]
valid_metric: NDCG@10
epochs: 400
train_batch_size: 16384
fused_optimizer: true
csr_graph: true
fair:
  seeds: [2020, 2021, 2022]
  train: [soft_sharing]
  backbone:
    - {train: base, set: {learning_rate: 0.01, eval_step: 10, stopping_step: 5}}
    - {train: soft_sharing, set: {learning_rate: 0.005, eval_step: 5, stopping_step: 3}}
    - {model: BPR, train: base, set: {weight_decay: 2e-6}}
    - {model: BPR, train: base, dataset: amazon-grocery, set: {weight_decay: 3e-6}}
    - {model: BPR, train: soft_sharing, set: {weight_decay: 1e-7}}
    # With --model=LightGCN --dataset=amazon-beauty --seed=2020:
    - {model: LightGCN, set: {learning_rate: 0.01, require_pow: true}}
    - {model: LightGCN, train: base, tune: {reg_weight: [3e-3, 1e-2]}}
    - {model: LightGCN, train: soft_sharing, set: {reg_weight: 1e-5}}
