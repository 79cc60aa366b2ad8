"""Every pass. `pipelines.py` lists them in the order in which they run."""
