"""Scripts that each train on the job in a folder, and report the seconds that it took."""
