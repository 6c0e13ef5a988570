"""From atomic files to a RecBole data set, and its splits as arrays."""
