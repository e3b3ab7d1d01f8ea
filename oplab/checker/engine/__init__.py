"""The loop: draw recipes, have a worker build, run and judge them, and shrink what fails."""
