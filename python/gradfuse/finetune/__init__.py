"""The command `gradfuse-finetune`, which is also `python -m gradfuse.finetune`."""
