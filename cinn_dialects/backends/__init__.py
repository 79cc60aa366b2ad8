"""Printers of the `loops` dialect. They decide nothing."""
