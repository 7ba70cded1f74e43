"""What the CEM and Coral agents share."""
