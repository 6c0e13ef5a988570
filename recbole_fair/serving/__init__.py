"""Reranking from fitted prices: one request, a stream of them, or batches of a large table.

prices, stored       `Prices`, and the fields of the files
catalogue            items by id (through id_numbers), and the rules under a later table of items
requests             a caller's arguments become a `Request`, after `lift` if the prices have one
ranker, kernels      a request becomes a list, at prices that lie as `layout` says
controller           moves those prices and keeps the totals, in a `ledger` whose kernels are in `steering`
stream, batches      rows in any order become requests, once `shuffling` has brought each user's together
"""
