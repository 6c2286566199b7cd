"""Integer expressions over run-time symbols, their parser and their algebra."""
