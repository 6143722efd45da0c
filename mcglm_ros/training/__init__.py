"""Training and fine-tuning pillar models."""
