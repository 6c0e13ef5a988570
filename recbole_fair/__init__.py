"""Fair recommendation on RecBole."""
