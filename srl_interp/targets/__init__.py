"""What an ablation removes: how it is selected, its matched controls, and the edit that removes it."""
