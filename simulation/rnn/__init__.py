"""The leaky recurrent network of Bowler et al.: its training, its files and its sessions."""
