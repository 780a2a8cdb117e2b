"""The files that go into a campaign and come out of it: pools, batches, labels, scores, reports and exports."""
