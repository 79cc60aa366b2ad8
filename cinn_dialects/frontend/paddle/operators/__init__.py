"""What each of Paddle's operators is in ours, by family. `mapping` imports every module here."""
