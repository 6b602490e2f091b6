"""Read and change a running instance: its state, its allocation, its R, its jobs and holds."""
