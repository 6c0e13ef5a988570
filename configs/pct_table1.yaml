# The PCT paper's Table 1, with `optimal` added. report.html draws its Fig. 3, and each row's `seconds` are its
# Table 4. Makeup holds 21.7% of the items, as the high-quality group holds 21% of Tenrec's.
model: [BPR, LightGCN, SASRec]
dataset: amazon-beauty
eval_args: {split: {LS: valid_and_test}, order: TO, mode: full}
valid_metric: NDCG@10
fused_optimizer: true
csr_graph: true
fair:
  item_groups: {field: category, contains: Makeup}
  target: [avg_equal, equal]
  rerank: [calibrated, boosting, tfrom, regexp, pct, optimal]
  # The closest calibration, which is what PCT aims at. Like PCT, it does not even out the users' losses.
  optimal: {cost: least_total, max_c_kl: least}
  backbone:
    - model: [BPR, LightGCN]
      set: {learning_rate: 0.01, train_batch_size: 16384, epochs: 200, eval_step: 10, stopping_step: 3}
    - {model: BPR, set: {weight_decay: 2e-6}}
    - {model: LightGCN, set: {require_pow: true, reg_weight: 3e-3}}
    - model: SASRec   # small, so that it trains on a CPU
      set: {MAX_ITEM_LIST_LENGTH: 10, n_layers: 1, inner_size: 128, attn_dropout_prob: 0.0,
            learning_rate: 0.005, train_batch_size: 1024, epochs: 10, stopping_step: 1}
