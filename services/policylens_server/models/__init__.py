"""What every model must give, the registry of models, and the checks of an upload."""
