"""Another system's scores or served lists, from tables to what the pipeline takes. RecBole is not loaded."""
