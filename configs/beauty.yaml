# What II-GOOT and PCT each do to BPR on amazon-beauty, with Makeup as the minority group.
model: BPR
dataset: amazon-beauty
valid_metric: NDCG@10
epochs: 400
learning_rate: 0.01
weight_decay: 2e-6
train_batch_size: 16384
eval_step: 10
stopping_step: 5
fused_optimizer: true
csr_graph: true
fair:
  item_groups: {field: category, contains: Makeup}
  target: equal
  train: [ii_goot]
  rerank: [pct]
