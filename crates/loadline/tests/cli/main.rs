mod saved_runs;
