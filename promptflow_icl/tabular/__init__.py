"""Files of rows: JSON, JSON Lines, Parquet, CSV, TSV and workbooks."""
