"""A real labelling effort, kept in one SQLite file. Reading its status does not import torch."""
