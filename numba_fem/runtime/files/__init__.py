"""Reading within limits, and saving so that no file is ever half written."""
