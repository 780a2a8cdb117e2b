"""Campaigns against labellers, crashes and other programs."""
