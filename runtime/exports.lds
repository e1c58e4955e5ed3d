{ global: relight_*; local: *; };
