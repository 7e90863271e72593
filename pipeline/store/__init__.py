"""The run folder: its manifest, ledger and Parquet parts."""
