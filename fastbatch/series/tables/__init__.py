"""Long tables into windows, and predictions back out. These modules need pyarrow."""
