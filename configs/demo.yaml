# What `recbole-fair` runs when given nothing: BPR on the ml-100k that ships with RecBole.
model: BPR
dataset: ml-100k
# Quicker than RecBole's defaults, and as good on validation data.
fast: true
learning_rate: 0.003
train_batch_size: 4096
stopping_step: 5
fair:
  items_are: films
  target: equal    # the least popular 80% get half of the exposure
  train: [ii_goot]
  rescore: [lift]
  rerank: [pct, optimal]
  combine: false   # ii_goot gets one row, and only base is rescored and reranked
