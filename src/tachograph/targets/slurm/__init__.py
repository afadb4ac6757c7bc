"""Running inside Slurm. It is no target of its own: Slurm starts tacho, or tacho starts the user's srun."""
