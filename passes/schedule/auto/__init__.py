"""The auto-scheduler: rules over access maps that write ordinary `schedule` ops."""
