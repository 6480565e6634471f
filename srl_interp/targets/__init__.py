"""What a study ablates or patches: how it is selected, its controls and its edit."""
