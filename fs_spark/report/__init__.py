"""Reports of a run for the terminal, notebooks, the browser and spreadsheets."""
