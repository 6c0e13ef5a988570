# Chooses the regularisation in soft_sharing.yaml: at least as many values for the backbone as for soft_sharing,
# on the validation split of one seed.
model: BPR
dataset: [amazon-grocery, amazon-beauty, amazon-health]
valid_metric: NDCG@10
epochs: 400
train_batch_size: 16384
fused_optimizer: true
csr_graph: true
fair:
  report_on: valid
  train: [soft_sharing]
  backbone:
    - {train: base, set: {learning_rate: 0.01, eval_step: 10, stopping_step: 5}}
    - {train: soft_sharing, set: {learning_rate: 0.005, eval_step: 5, stopping_step: 3}}
    - {model: BPR, train: base, tune: {weight_decay: [2e-6, 3e-6, 5e-6]}}
    - {model: BPR, train: soft_sharing, tune: {weight_decay: [0.0, 1e-7, 4e-7]}}
    # The backbone's best weight decay falls as the data grows. Nothing of soft_sharing is chosen on Health.
    - {model: BPR, train: base, dataset: amazon-health, tune: {weight_decay: [1e-6, 2e-6]}}
    - {model: BPR, train: soft_sharing, dataset: amazon-health, set: {weight_decay: 1e-7}}
    # With --model=LightGCN --dataset=amazon-beauty:
    - {model: LightGCN, set: {learning_rate: 0.01, require_pow: true}}
    - {model: LightGCN, train: base, tune: {reg_weight: [3e-4, 3e-3, 1e-2]}}
    - {model: LightGCN, train: soft_sharing, tune: {reg_weight: [1e-5, 3e-4]}}
