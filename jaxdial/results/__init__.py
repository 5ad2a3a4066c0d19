"""What a sweep gives back: tables, statistics, plots and reports."""
