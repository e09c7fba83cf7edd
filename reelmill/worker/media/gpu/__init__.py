"""The front end on a GPU: decoder processes only decode, and the device does the rest."""
