"""CEM (Sabour, Zheng and Huang, 2022)."""
