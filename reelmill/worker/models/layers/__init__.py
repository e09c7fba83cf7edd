"""What the encoders are built from."""
