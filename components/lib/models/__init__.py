"""A trained model: its export, its decision rule, loading it, and the rows that it trained on."""
