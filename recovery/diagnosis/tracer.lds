{ global: InitializeInjection; local: *; };
