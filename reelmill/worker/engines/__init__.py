"""What generates tokens: vLLM, and transformers for machines without it."""
