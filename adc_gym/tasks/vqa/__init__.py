"""Visual question answering. `QuestionEncoder` gives the inputs and the labels."""
