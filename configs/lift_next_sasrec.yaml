# The benchmark of lift_next over a trained SASRec, with seen items hidden as in the published figures.
model: SASRec
dataset: amazon-beauty
eval_args: {split: {LS: valid_and_test}, order: TO}
valid_metric: NDCG@10
MAX_ITEM_LIST_LENGTH: 20
n_layers: 2
inner_size: 128
train_neg_sample_args: null
learning_rate: 0.002
train_batch_size: 2048
epochs: 60
stopping_step: 5
fused_optimizer: true
fair:
  hide_seen: true
  rescore: [lift]
  cost_curve: []
