"""The YAML configs, installed as ``densedet_configs``."""
